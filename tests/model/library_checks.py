"""Teachers against sentence-transformers itself, which `test_teacher.py` runs in a Python that has it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import sentence_transformers as library
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from sparkpool import Encoder
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.model.teacher import Teacher
from tests.tiny_teacher import describe_teacher

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The Cat sat.", "Rain is expected in the North of the country by tomorrow evening, they say.", "Ok"]
PROMPTS = {"prompts": {"query": "Find this: "}, "default_prompt_name": "query"}
WORDS = ["cat", "dog", "rain", "snow", "bank", "money", "train", "road", "bread", "wine", "king", "song"]


@pytest.fixture(scope="module")
def minilm():
    """Its folder, and a full-precision ONNX export of it."""
    files = snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"])
    return files, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def folder(minilm, tmp_path):
    def copy(source, target):
        (shutil.copyfile if source.endswith(".json") else os.symlink)(source, target)

    shutil.copytree(
        minilm[0], tmp_path / "teacher", copy_function=copy, ignore=shutil.ignore_patterns("onnx")
    )
    (tmp_path / "teacher/model.onnx").symlink_to(minilm[1])
    return tmp_path / "teacher"


@pytest.fixture
def load(tmp_path):
    def load(source, **options):
        return Teacher(str(source), InlineEngine(), Path(tempfile.mkdtemp(dir=tmp_path)), {}, **options)

    return load


def assert_same_vectors(teacher, source, **options):
    """Only directions count, since teaching scales each vector to unit length."""
    expected = library.SentenceTransformer(str(source)).encode(TEXTS, **options)
    assert_allclose(normalize(teacher.embed(TEXTS)), normalize(expected), atol=2e-5, equal_nan=False)


def switches(*modes):
    return {"word_embedding_dimension": 384} | {f"pooling_mode_{mode}": True for mode in modes}


ALL_MODES = switches(
    "lasttoken", "mean_tokens", "cls_token", "weightedmean_tokens", "max_tokens", "mean_sqrt_len_tokens"
)


@pytest.mark.parametrize(
    "files",
    [
        {"pooling": ALL_MODES},
        {"pooling": ALL_MODES, "config": PROMPTS},
        {"pooling": ALL_MODES | {"include_prompt": False}, "config": PROMPTS},
        {"pooling": switches("mean_tokens"), "config": {"truncate_dim": 64}},
        {"pooling": switches("mean_tokens"), "transformer": {"do_lower_case": False}},
    ],
)
def test_the_onnx_route_gives_the_librarys_vectors(folder, load, files):
    teacher = load(describe_teacher(folder, **files))
    assert teacher.pooling != "sentence-transformers"
    assert_same_vectors(teacher, folder)


def test_a_model_that_this_version_of_the_library_saved_takes_the_onnx_route(folder, load, tmp_path):
    model = library.SentenceTransformer(str(folder))
    model.max_seq_length = 9
    model.save(str(tmp_path / "saved"), create_model_card=False)
    shutil.move(folder / "model.onnx", tmp_path / "saved")
    teacher = load(tmp_path / "saved")
    assert (teacher.pooling, teacher.max_tokens) == ("mean", 9)
    assert_same_vectors(teacher, tmp_path / "saved")


def test_a_module_that_the_export_lacks_runs_through_the_library(folder, load, hub):
    model = library.SentenceTransformer(str(describe_teacher(folder, switches("cls_token"), config=PROMPTS)))
    model.append(library.models.Dense(384, 16))
    model.save(str(saved := hub.folder / "org/dense"), create_model_card=False)
    shutil.move(folder / "model.onnx", saved)
    hub.is_mirror = True
    assert_same_vectors(load("hf:org/dense"), saved)
    hub.requests.clear()
    assert_same_vectors(load("hf:org/dense", prefix=""), saved, prompt="")
    assert hub.requests == []


def test_a_static_model_teaches_too(minilm, load, tmp_path):
    from tokenizers import Tokenizer

    table = library.models.StaticEmbedding(
        Tokenizer.from_file(f"{minilm[0]}/tokenizer.json"), embedding_dim=8
    )
    library.SentenceTransformer(modules=[table]).save(str(tmp_path / "static"), create_model_card=False)
    teacher = load(tmp_path / "static")
    assert_same_vectors(teacher, tmp_path / "static")
    assert np.load(teacher.token_vectors(tmp_path).matrix_file).shape == (30521, 8)  # less [UNK]


def test_e5_runs_with_its_prefix(load):
    teacher = load("hf:intfloat/e5-small-v2", prefix="query: ")
    files = snapshot_download("intfloat/e5-small-v2", allow_patterns=["*.json", "model.safetensors"])
    assert_same_vectors(teacher, files, prompt="query: ")


def test_a_model_with_no_onnx_file_teaches_a_table(folder, cli, save, tmp_path):
    (folder / "model.onnx").unlink()
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, 3)) for _ in range(350)]
    fit = ("fit", "--teacher", folder, "--input", save("in.txt", "\n".join(texts[:300])))
    assert cli(*fit, "--model", tmp_path / "model").summary["status"] == "written"
    assert cli(*fit, "--model", tmp_path / "model").summary["status"] == "up to date"
    wanted = library.SentenceTransformer(str(folder)).encode(texts[300:])
    cosines = (Encoder.load(tmp_path / "model").encode(texts[300:]) * normalize(wanted - wanted.mean(0))).sum(
        1
    )
    assert cosines.mean() > 0.7


def test_a_model_that_the_library_would_not_run_as_written_is_refused(folder, load):
    (folder / "model.onnx").unlink()
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(
        json.dumps(json.loads(config) | {"auto_map": {"AutoModel": "own.Bert"}})
    )
    with pytest.raises(SparkpoolError, match="code of its own"):
        load(folder)
    (folder / "config.json").write_text(config)
    (folder / "model.safetensors").unlink()
    with pytest.raises(SparkpoolError, match=r"no ONNX file, but it lacks model\.safetensors"):
        load(folder)
    (folder / "model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(SparkpoolError, match="cannot run the teacher"):
        load(folder)
