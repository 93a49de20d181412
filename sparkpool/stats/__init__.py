"""Mergeable statistics and their solvers."""
