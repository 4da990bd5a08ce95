"""Accuracy and speed for each cluster of a dataset: the plan, its measures and its files."""
