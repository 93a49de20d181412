"""The learners and measures of the two papers' pair tasks."""
