"""Controllers: one loop, composed of an estimator and a law."""
