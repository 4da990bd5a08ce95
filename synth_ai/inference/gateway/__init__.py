"""The server through which code that is not ours makes its model calls."""
