"""From settings to stored results: the plan, its scheduling, and the judging."""
