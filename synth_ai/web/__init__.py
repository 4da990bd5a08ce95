"""The HTML that the viewer and the one-file report share."""
