"""From the files of a dataset to their records."""
