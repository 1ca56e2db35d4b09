"""Rollouts, statistics, results, plots and the report."""
