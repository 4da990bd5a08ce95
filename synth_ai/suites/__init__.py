"""Many runs as one: suites, the baseline `last`, and trends."""
