"""What a controller believes about its plant, and how each sample changes that."""
