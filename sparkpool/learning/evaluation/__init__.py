"""Scoring a predictor on labelled rows, and the report."""
