"""The trace tables of 0.2.17."""
