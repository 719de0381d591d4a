"""What all batch plugins share: packing tasks into jobs, retrying them, and adopting a dead run's jobs."""
