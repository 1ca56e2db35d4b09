"""From logged inputs and outputs to a model: datasets, fitting, choosing and validating."""
