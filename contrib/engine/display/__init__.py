"""What the user sees: live progress, explanations and drawings."""
