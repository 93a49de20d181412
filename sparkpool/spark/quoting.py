"""Names and paths, written so that Spark takes them as they are."""


def quoted(*path: str) -> str:
    """A column, or a field below one, such that Spark takes dots and backticks as part of a name."""
    return ".".join("`" + name.replace("`", "``") + "`" for name in path)


def escape_glob(uri: str) -> str:
    """Spark's readers take every path as a pattern."""
    return "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in uri)
