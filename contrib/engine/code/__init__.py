"""The code in a fingerprint: the functions, constants, scripts and libraries that a task reaches."""
