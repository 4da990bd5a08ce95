"""Running the app and the judges in other processes."""
