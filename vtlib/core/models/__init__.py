"""What is learned from history."""
