"""Whatever goes wrong with a URI, its secret is neither printed nor stored."""

import pytest

from tests.cluster.proxy import proxy_for, refusal


@pytest.mark.parametrize("keys", ["key:hush", "key:hu@sh%?x=hush", "key:12/hush"])
def test_no_message_or_summary_holds_the_secret(cli, toy, save, tmp_path, monkeypatch, keys):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fit = {"--vectors": toy.vectors, "--input": save("in.txt", "w1"), "--model": tmp_path / "model"}
    summary = tmp_path / "run.json"
    with proxy_for(None) as server:
        server.interfere = lambda head: refusal(403, "AccessDenied")
        uri = f"s3://{keys}@bucket/a?region=hush&endpoint_override=http://{server.address}"
        for flag in (*fit, "--counts", "--config", "--summary", "--method", "--cores", "--no-such-flag"):
            flags = fit | {"--summary": summary, flag: uri}
            failed = cli("fit", *(part for pair in flags.items() for part in pair), "--verbose")
            stored = summary.read_text() if summary.exists() else ""
            assert failed.code == 2 and "hush" not in failed.out + failed.err + stored, flag
