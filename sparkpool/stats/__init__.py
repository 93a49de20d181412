"""Statistics that can be gathered in parts and merged, and the solvers that use them."""
