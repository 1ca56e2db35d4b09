"""A controller on plants that differ from its model, before it meets the real one."""
