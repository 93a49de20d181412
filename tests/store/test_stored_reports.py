"""A report of release 0.1.0. Never write it anew."""

import shutil
from pathlib import Path

from sparkpool.store.publish import Publisher

STORED = Path(__file__).parents[1] / "stored/report-1"


def test_a_stored_report_is_known_and_can_be_replaced(cli, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "report")
    summary = cli("inspect", folder).summary
    assert (summary["kind"], summary["files"]) == ("report", [{"name": "shapes.png", "size": 22990}])

    with Publisher(folder, "report") as publisher:
        (publisher.staging / "report.html").write_bytes(b"new")
        publisher.publish({}, [{"name": "report.html"}])
    assert sorted(path.name for path in folder.iterdir()) == ["_SUCCESS", "_manifest.json", "report.html"]
