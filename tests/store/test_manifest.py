import json

import pytest

from sparkpool.errors import GateError, SparkpoolError
from sparkpool.pipeline.gates import Gates
from sparkpool.store.formats import total_counts
from sparkpool.store.location import Location
from sparkpool.store.manifest import check_files, open_manifest, read_manifest

WHOLE = {"kind": "report", "format_version": 1, "files": [{"name": "a", "size": 3}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not a finished"),
        ("{", "damaged"),
        ("[]", "damaged"),
        (WHOLE | {"files": [{}]}, "damaged"),
        (WHOLE | {"metrics": []}, "metrics is not of type dict"),
        (WHOLE | {"format_version": 2, "files": None}, "Upgrade"),
        (WHOLE | {"kind": "model"}, "is a model folder"),
        (WHOLE | {"files": [{"name": "b", "size": 3}]}, "b is missing"),
        (WHOLE | {"files": [{"name": "a", "size": 4}]}, "3 bytes, not 4"),
    ],
)
def test_a_folder_that_is_not_whole_is_refused(tmp_path, content, message):
    (tmp_path / "a").write_text("abc")
    if content:
        (tmp_path / "_manifest.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(SparkpoolError, match=message):
        check_files(Location.of(tmp_path), read_manifest(Location.of(tmp_path), "report"))


def test_a_folder_that_is_replaced_while_it_is_opened_is_read_again(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("abc")
    (tmp_path / "_manifest.json").write_text(json.dumps(WHOLE))
    # S3 gives as many bytes of the new manifest as the old one had; then the old one's files go.
    earlier = [json.dumps(WHOLE)[:20], json.dumps(WHOLE | {"files": [{"name": "gone", "size": 1}]})]
    read = Location.read_bytes
    monkeypatch.setattr(Location, "read_bytes", lambda f: earlier.pop(0).encode() if earlier else read(f))
    assert open_manifest(Location.of(tmp_path)) == WHOLE


@pytest.mark.parametrize(
    ("passing", "failing", "counts"),
    [
        (Gates(max_bad_share=0.1), Gates(max_bad_share=0.09), {"rows": 9, "quarantined_rows": 1}),
        (Gates(max_bad_share=0.25), Gates(max_bad_share=0.2), {"rows": 9, "quarantined_files": 1}),
        (
            Gates(min_known_share=0.7),
            Gates(min_known_share=0.71),
            {"rows": 1, "tokens": 10, "known_tokens": 7},
        ),
        (Gates(min_known_share=0), Gates(min_known_share=0.1), {"rows": 5}),
        (Gates(0, 1, 0), Gates(min_rows=1), {}),
    ],
)
def test_a_gate_passes_at_its_limit_and_fails_past_it(passing, failing, counts):
    passing.check(total_counts([counts]), files=4)
    with pytest.raises(GateError):
        failing.check(total_counts([counts]), files=4)
