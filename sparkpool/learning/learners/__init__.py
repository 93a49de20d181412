"""The models that can be fitted, and their solvers."""
