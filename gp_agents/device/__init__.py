"""Runs an agent on a real device: the clock, the log, checkpoints and a safe end."""
