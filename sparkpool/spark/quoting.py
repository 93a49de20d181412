"""Escaping column names and paths, so that Spark takes them literally."""


def quoted(*path: str) -> str:
    """Quote a column, or the path to a nested field, so that dots and backticks are part of the names."""
    return ".".join("`" + name.replace("`", "``") + "`" for name in path)


def escape_glob(uri: str) -> str:
    """Escape glob characters, since Spark's readers treat every path as a pattern."""
    return "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in uri)
