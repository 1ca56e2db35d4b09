"""Agents from cold on a family of ordinary loops, scored against the best robust PID."""
