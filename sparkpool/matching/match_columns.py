"""The names of the columns that `match` adds."""

MATCH_FILE, MATCH_ID = "match_file", "match_id"
RANK, SIMILARITY = "rank", "similarity"
TEXT, MATCH_TEXT = "text", "match_text"
