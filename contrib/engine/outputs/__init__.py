"""How an output is written in private and then put in place whole."""
