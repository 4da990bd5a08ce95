"""Labels that people give to replies: drawing the rollouts, and the files that carry labels."""
