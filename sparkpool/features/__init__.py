"""The column of features, and reading the folders that store it."""
