"""A stored run in the form that another program wants. Each format is a module with `write`."""
