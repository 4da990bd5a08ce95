"""Frozen with/without-memory experiments: version 1 of the paired protocol."""
