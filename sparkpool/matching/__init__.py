"""Finding the most similar rows: the searched corpus, its index, the search, and the computation."""
