"""Running a task's commands in a container image or a conda environment."""
