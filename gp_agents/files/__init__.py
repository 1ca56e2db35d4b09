"""Opens saved files of every format version."""
