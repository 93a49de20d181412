"""Comparing how a stored result was made with how it would be made now."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sparkpool.store.formats import Recipe, Stamp
from sparkpool.store.location import Location


class StampsOutside(list[Stamp]):
    """The stamps of the input's files that lie outside the folders which `--where` rules out.

    Files in those folders cannot affect the result, so a change to one must not make it out of date. A
    manifest may list them all the same, so `changed_keys` takes them out of its list before it compares.
    """

    def __init__(self, stamps: Sequence[Stamp], ruled_out: Sequence[Location]) -> None:
        self._prefixes = tuple(f"{folder}/" for folder in ruled_out)
        super().__init__(self.without_ruled_out(stamps))

    def without_ruled_out(self, stamps: Sequence[Stamp]) -> list[Stamp]:
        return [stamp for stamp in stamps if not stamp.get("path", "").startswith(self._prefixes)]


def changed_keys(manifest: Mapping[str, Any], recipe: Recipe) -> list[str]:
    """Where `manifest` differs from `recipe`, as in "inputs" or "settings (method)"."""
    changed = []
    as_stored = json.loads(json.dumps(recipe))  # A manifest has lists where a recipe may have tuples.
    for key, wanted in as_stored.items():
        found = manifest.get(key)
        if isinstance(recipe[key], StampsOutside) and isinstance(found, list):
            found = recipe[key].without_ruled_out(found)
        if isinstance(found, dict) and isinstance(wanted, dict):
            if names := _changed_settings(found, wanted):
                changed.append(f"{key} ({', '.join(names)})")
        elif found != wanted:
            changed.append(key)
    return changed


def _changed_settings(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A manifest lacks the settings that later releases added. Such a one has changed if it is now on."""
    return [
        name for name, value in wanted.items() if (stored[name] != value if name in stored else bool(value))
    ]
