"""Features and lexical similarities of two texts."""
