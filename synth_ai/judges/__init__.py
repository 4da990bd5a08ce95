"""Judges: loading them, running them, and the built-in ones."""
