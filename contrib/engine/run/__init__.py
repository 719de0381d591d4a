"""A run, as the driver's process carries it out."""
