"""Control laws over a model. They know a loop only by its spec."""
