"""Summaries computed from the store, their renderings, and exports."""
