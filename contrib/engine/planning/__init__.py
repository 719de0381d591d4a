"""The task graph, and the verdict on each task: fresh, stale or waiting."""
