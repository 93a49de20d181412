"""Labelled rows: reading them from a source, and what their labels mean."""
