"""`inspect` describes every stored folder, of whatever kind and release."""

import json
from pathlib import Path

import pytest

from sparkpool.commands.inspect import describe

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = sorted(str(file.parent.relative_to(STORED)) for file in STORED.rglob("_manifest.json"))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stored_folder_is_described(cli, name):
    kind = json.loads((STORED / name / "_manifest.json").read_bytes())["kind"]
    lines = describe(cli("inspect", STORED / name).summary)
    assert f": {kind}, format " in lines[0]
    assert not any(line.startswith("Table:") for line in lines)
