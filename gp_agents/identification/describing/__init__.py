"""A model in an engineer's terms: steady states, responses, the summary and the picture."""
