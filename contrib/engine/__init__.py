"""Tasks, their freshness, the journal, and the driver that runs what is stale."""
