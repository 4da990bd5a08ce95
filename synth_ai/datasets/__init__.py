"""Dataset files, and the graders that compare a reply with a gold answer."""
