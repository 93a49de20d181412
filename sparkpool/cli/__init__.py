"""The command line: parsing flags and settings files, and showing progress and summaries."""
