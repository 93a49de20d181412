"""From texts with no labels to a predictor of their topics: clustering, naming and the report."""
