"""A job's way from a source, through computations, to a destination."""
