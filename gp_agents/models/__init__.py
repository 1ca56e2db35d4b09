"""Dynamics models: regressors, scaling, identification and simulation."""
