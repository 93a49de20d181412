"""From a source, through a computation, to a published folder."""
