"""A service that scores an agent's files against published results and keeps its clock."""
