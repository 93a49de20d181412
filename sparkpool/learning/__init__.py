"""Learners, metrics and reports."""
