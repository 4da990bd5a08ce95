"""All SQL on the trace database."""
