"""What is asked of a log before any model: its glitches, its sensors, and its experiment."""
