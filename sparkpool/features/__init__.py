"""The feature column, and reading a folder of features."""
