"""What counts as a task's code and config."""
