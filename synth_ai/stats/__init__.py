"""Statistics as pure functions on numbers. Unknown is None. Only the standard library is used."""
