"""The scoring service's tables."""
