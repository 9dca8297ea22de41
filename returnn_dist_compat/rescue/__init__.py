"""Known errors, reading logs and work folders, and resuming."""
