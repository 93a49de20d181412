"""What has already been taken of which input file."""
