import io
import json
import os
import zipfile

import huggingface_hub
import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.vectors import source_stamps


@pytest.fixture
def zipped(tmp_path):
    def zipped(members):
        with zipfile.ZipFile(tmp_path / "glove.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return tmp_path / "glove.zip"

    return zipped


def test_a_zip_with_one_table_needs_no_choice(load, zipped):
    path = zipped({"g/": "", "g/300d.txt": "a 1 2\n", "README": "Hi", "__MACOSX/g/._300d.txt": "x"})
    assert load(path).table == {"a": [1, 2]}


def test_one_of_several_tables_is_chosen_as_the_message_says(load, zipped):
    path = zipped({"2d.txt": "a 1 2\n", "3d.txt": "a 1 2 3\n"})
    for source in (path, path / "4d.txt"):
        with pytest.raises(SparkpoolError, match=r"holds 2d\.txt, 3d\.txt") as error:
            load(source)
    assert load(str(error.value).split("--vectors ")[1]).table == {"a": [1, 2, 3]}
    assert source_stamps(path / "2d.txt") != source_stamps(path / "3d.txt")


def test_a_cut_off_zip_is_refused(load, save, zipped):
    with pytest.raises(SparkpoolError, match="cut off"):
        load(save("cut.zip", zipped({"a.txt": "a 1 2\n"}).read_bytes()[:-10]))


def test_a_zip_with_damaged_lzma_options_is_refused(load, save):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("glove.txt", "a 1 2\n")
    content = bytearray(buffer.getvalue())
    content[41] = 0
    with pytest.raises(SparkpoolError, match="Unpack it first"):
        load(save("v.zip", content))


def test_pytorch_weights_are_refused(load, save, zipped):
    for source in (zipped({"archive/data.pkl": "."}), save("bert/pytorch_model.bin", "").parent):
        with pytest.raises(SparkpoolError, match=r"pickle.*save_pretrained"):
            load(source)


@pytest.mark.parametrize("use", ["load", "stamp"])
def test_a_mistyped_path_is_never_a_download(load, save, tmp_path, monkeypatch, use):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("a download"))
    monkeypatch.chdir(tmp_path)
    save("vectors/glove.txt", "a 1 2\n")
    for source, hint in {
        "vectors/glvoe.txt": "Did you mean 'glove.txt'",
        "minishlab/potion-base-8M": "write hf:minishlab/potion-base-8M",
        "vectors/glove.txt/x/y": "no such file",
        "vectors": r"folder that holds glove\.txt",
    }.items():
        with pytest.raises(SparkpoolError, match=hint):
            (load if use == "load" else source_stamps)(source)


def test_a_uri_is_read_like_a_path(load, save):
    path = save("my vectors.txt", "a 1 2\n")
    assert load(path.as_uri()).table == {"a": [1, 2]}
    assert source_stamps(path.as_uri()) == source_stamps(path)


def test_stamps_change_with_the_file(save):
    path = save("v.txt", "a 1 2\n")
    before = json.dumps(source_stamps(path))
    assert source_stamps(path) == json.loads(before)
    os.utime(path, (1, 1))
    assert source_stamps(path) != json.loads(before)
