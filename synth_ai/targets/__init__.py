"""Where a rollout happens, and how an app is found."""
