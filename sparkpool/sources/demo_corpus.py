"""A real, labelled corpus that needs no download: the docstrings of the installed libraries."""

import ast
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from sparkpool.progress import advance

LIBRARIES = ("matplotlib", "numba", "numpy", "pandas", "pyspark", "scipy", "sklearn")
MIN_WORDS = 8
_DOCSTRING = re.compile(r':\n\s+([ru]?""".*?""")', re.S)  # far quicker than parsing the modules


def labelled_paragraphs() -> dict[str, str]:
    """Map each paragraph of prose to its library, leaving out paragraphs that occur in several."""
    owners: dict[str, set[str]] = {}
    for done, library in enumerate(LIBRARIES):
        advance("Collecting docstrings", done, len(LIBRARIES))
        for paragraph in _paragraphs_of(library):
            owners.setdefault(paragraph, set()).add(library)
    return {paragraph: min(libraries) for paragraph, libraries in owners.items() if len(libraries) == 1}


def _paragraphs_of(library: str) -> Iterator[str]:
    spec = find_spec(library)
    if not (spec and spec.origin):
        return
    for file in sorted(Path(spec.origin).parent.rglob("*.py")):
        if "tests" in file.parts[-4:]:
            continue
        for literal in _DOCSTRING.findall(file.read_text("utf-8", "replace")):
            try:
                docstring = ast.literal_eval("r" + literal.lstrip("ru"))
            except SyntaxError:  # the pattern matched something that is not a docstring
                continue
            for paragraph in re.split(r"\n\s*\n", docstring):
                words = [word for word in paragraph.split() if word.strip("-=")]
                if ">>>" not in words and sum(word.isalpha() for word in words) >= MIN_WORDS:
                    yield " ".join(words)
