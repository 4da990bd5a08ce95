"""Statistics as pure functions on numbers. Unknown is None. No NumPy scalar is returned."""
