"""Dynamics models behind one state-space interface, and their simulation."""
