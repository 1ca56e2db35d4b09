"""From a model to PID settings that can be typed into a plant's control system."""
