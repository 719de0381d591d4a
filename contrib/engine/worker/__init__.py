"""The code that runs in a task's own process."""
