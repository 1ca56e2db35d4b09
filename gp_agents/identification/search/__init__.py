"""Finding the model: which are tried, how they are judged, and the final fit."""
