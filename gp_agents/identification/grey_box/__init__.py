"""Fits a user's differential equations to a log, with a GP for what they miss."""
