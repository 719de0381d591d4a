"""Running attempts on this machine. A cluster job does the same on its node."""
