"""Finding and loading task apps."""
