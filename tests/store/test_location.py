import errno
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError
from sparkpool.store import storage as module
from sparkpool.store.location import Location
from sparkpool.store.redaction import scrubbed

SPELLINGS = ["s3://{}@bucket/a", "S3://{}@bucket", "s3:/{}@bucket/a", " s3://{}@bucket", "s3//{}@bucket/a"]
SPELLINGS += ["gs://{}@bucket/a?x=1", "ftp://{}@host:21/a", "s3://b/a?endpoint_override=http://{}@host"]


@given(
    st.sampled_from(SPELLINGS),
    st.lists(st.sampled_from(["SECRET", "?SECRET=", "12", *"@%?/#:+=&;[]"]), max_size=5).map("".join),
)
def test_no_spelling_of_a_secret_is_shown(spelling, middle):
    uri = spelling.format(f"key:SECRET{middle}SECRET")
    try:
        shown = f"{Location.of(uri)} {Location.of(uri) / 'below'!r}"
    except SparkpoolError as error:
        shown = str(error).replace("KEY:SECRET@", "")
    assert "SECRET" not in shown + scrubbed(f"Cannot read '{uri}': it is gone.")


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("at s3://k:12/a b@bucket/x now", "at s3://bucket/x now"),
        ("'abfs://box@host/x?sig=a&b=c' failed", "'abfs://box@host/x' failed"),
        ("s3://bucket/x?X-Amz-Signature=abc", "s3://bucket/x"),
        ("sc://host:15002/;token=abc", "sc://host:15002/"),
        ("hdfs://host:8020/user/a@b: ask a@b.org", None),
        ("Cannot read s3://bucket: ask a@b.org. Is x=1?", None),
        ("s3://bucket/12:30/a@b/part-?.csv", None),
    ],
)
def test_scrubbing_takes_out_keys_and_options_and_nothing_else(said, shown):
    assert scrubbed(said) == (shown or said)


@pytest.mark.parametrize("secret", ["a@b", "a%zz", "a?b=c", "a#b:c d", quote("a/b%", safe="")])
def test_a_secret_reaches_the_client_as_it_is(secret, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    place = Location.of(f"s3://key:{secret}@bucket/a?region=us-east-1&endpoint_override=http://127.0.0.1")
    (options,) = place.storage.filesystem.__reduce__()[1]  # nothing is sent
    assert (str(place), options["secret_key"]) == ("s3://bucket/a", secret.replace("%2Fb%25", "/b%"))


def test_options_that_pyarrow_refuses_are_named_without_their_values(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    uri = "s3://key:hush@bucket/a?region=x&endpoint_override=http://127.0.0.1&token=hush %"
    with pytest.raises(SparkpoolError, match="token") as raised:
        Location.of(uri).exists()
    assert "hush" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(("number", "faults", "pauses"), [("EIO", 3, 3), ("EIO", 9, 3), ("ENOSPC", 1, 0)])
def test_only_a_fault_that_may_pass_is_waited_out(tmp_path, monkeypatch, number, faults, pauses):
    left, waited, create = [OSError(getattr(errno, number), "")] * faults, [], module.Disk.create

    def faulty(*arguments):
        if left:
            raise left.pop()
        return create(*arguments)

    file = Location.of(tmp_path / "a")
    assert not file.exists()
    monkeypatch.setattr(module.time, "sleep", waited.append)
    monkeypatch.setattr(module.Disk, "create", faulty)
    if faults > pauses:
        with pytest.raises(OSError):
            file.write_bytes(b"abc")
    else:
        file.write_bytes(b"abc")
        assert file.read_bytes() == b"abc"
    assert waited == list(module.RETRY_SECONDS[:pauses])
