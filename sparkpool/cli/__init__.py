"""Flags, TOML, progress and summaries."""
