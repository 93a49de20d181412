"""A teacher runs just as its files say, or not at all. The expected vectors are the formula written out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

from sparkpool import Encoder
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.model.teacher import Teacher
from tests.tiny_teacher import describe_teacher, save_teacher, teacher_vectors, token_states

TEXTS = ["w3 w4", "w1 " * 11 + "w2 w2", "w5", "zebra w9"]
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
CLS_VECTORS = [token_states(text)[0] for text in TEXTS]
PROMPTS = {"prompts": {"query": "w7 w8 ", "passage": "w9 "}, "default_prompt_name": "query"}
SETTINGS_FILES = [
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
]


@pytest.fixture
def folder(tmp_path):
    return save_teacher(tmp_path / "teacher")


@pytest.fixture
def load(tmp_path):
    def load(source, **options):
        return Teacher(str(source), InlineEngine(), Path(tempfile.mkdtemp(dir=tmp_path)), {}, **options)

    return load


@pytest.fixture
def no_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)


@pytest.fixture
def published(hub):
    """The hub's org/tiny, which pools by its first token."""
    return describe_teacher(save_teacher(hub.folder / "org/tiny"), CLS)


def weighted_mean(states):
    return sum((place + 1) * state for place, state in enumerate(states)) / sum(range(len(states) + 1))


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda states: states.mean(axis=0)),
        (CLS, lambda states: states[0]),
        ({"pooling_mode": "max"}, lambda states: states.max(axis=0)),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, weighted_mean),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda states: states.sum(axis=0) / len(states) ** 0.5),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda states: [*states.max(axis=0), *states.mean(axis=0)],
        ),
        ({"pooling_mode": ["lasttoken", "cls"]}, lambda states: [*states[-1], *states[0]]),
    ],
)
def test_a_teacher_runs_with_its_own_pooling_and_length_limit(folder, load, config, pool):
    teacher = load(describe_teacher(folder, config) if config else folder)
    assert_allclose(teacher.embed(TEXTS), [pool(token_states(text)) for text in TEXTS], atol=1e-5)
    assert teacher.read_parts(TEXTS) == ["w3 w4", " ".join(["w1"] * 11), "w5", "zebra w9"]


def test_modules_are_read_from_the_folders_that_the_list_names(folder, load):
    modules = json.loads((describe_teacher(folder, CLS) / "modules.json").read_text())
    modules[1]["path"] = "pool"
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").rename(folder / "pool")
    (folder / "sentence_bert_config.json").rename(folder / "sentence_roberta_config.json")
    assert_allclose(load(folder).embed(TEXTS), CLS_VECTORS, atol=1e-5)


def test_a_teacher_that_lowers_case_does_so_and_its_table_too(folder, load, cli, toy, save, tmp_path):
    describe_teacher(folder, transformer={"max_seq_length": 12, "do_lower_case": True})
    assert_allclose(load(folder).embed(["W3 w4"]), teacher_vectors(["w3 w4"]), atol=1e-5)
    corpus = save("in.txt", "\n".join(toy.texts(200)).upper())
    assert cli("fit", "--teacher", folder, "--input", corpus, "--model", tmp_path / "model").summary
    upper, lower = Encoder.load(tmp_path / "model").encode(["W3", "w3"])
    assert upper.any() and np.array_equal(upper, lower)


def test_the_default_prompt_goes_before_each_text_and_uses_up_its_tokens(folder, load):
    teacher = load(describe_teacher(folder, config=PROMPTS))
    assert_allclose(teacher.embed(TEXTS), teacher_vectors([f"w7 w8 {text}" for text in TEXTS]), atol=1e-5)
    assert teacher.read_parts(TEXTS[:2]) == ["w3 w4", " ".join(["w1"] * 9)]


@pytest.mark.parametrize("prefix", ["w6 ", ""])
def test_a_prefix_takes_the_place_of_the_default_prompt(folder, load, prefix):
    teacher = load(describe_teacher(folder, config=PROMPTS), prefix=prefix)
    assert_allclose(teacher.embed(TEXTS), teacher_vectors([prefix + text for text in TEXTS]), atol=1e-5)


def test_a_prompt_can_be_left_out_of_the_pooling_and_vectors_cut_short(folder, load):
    describe_teacher(folder, {"include_prompt": False}, config=PROMPTS | {"truncate_dim": 7})
    expected = [token_states(f"w7 w8 {text}")[3:, :7].mean(axis=0) for text in TEXTS]
    assert_allclose(load(folder).embed(TEXTS), expected, atol=1e-5)


def test_the_prefix_is_for_the_teacher_alone_and_is_part_of_the_recipe(folder, cli, toy, save, tmp_path):
    texts = [text for text in toy.texts(300) if text.count(" ") < 8]
    rows = [{"text": text, "v": teacher_vectors([f"w6 w7 {text}"])[0].tolist()} for text in texts]
    fit = ("fit", "--vectors", toy.vectors, "--input", save("in.jsonl", "\n".join(map(json.dumps, rows))))
    assert cli(*fit, "--teacher-column", "v", "--model", tmp_path / "column").summary
    taught = (*fit, "--teacher", folder, "--model", tmp_path / "prefix")
    assert cli(*taught, "--teacher-prefix", "w6 w7 ").summary
    found, expected = (Encoder.load(tmp_path / name).encode(texts) for name in ("prefix", "column"))
    assert_allclose(found, expected, atol=1e-3)
    assert cli(*taught).refused("teacher_prefix")


def test_an_export_of_all_modules_runs_without_the_library(folder, load, no_library):
    network = onnx.load(folder / "model.onnx")
    head = onnx.helper.make_node("ReduceMin", ["out"], ["sentence_embedding"], axes=[1], keepdims=0)
    network.graph.node.append(head)
    network.graph.output.append(onnx.helper.make_tensor_value_info("sentence_embedding", 1, ["n", 130]))
    onnx.save(network, folder / "model.onnx")
    teacher = load(describe_teacher(folder, more_modules=["Dense"]))
    assert_allclose(teacher.embed(TEXTS), [token_states(text).min(axis=0) for text in TEXTS], atol=1e-5)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"more_modules": ["Dense"]}, "lacks its Dense module"),
        ({"more_modules": ["LayerNorm"]}, "lacks its LayerNorm module"),
        ({"pooling": {"pooling_mode": "median"}}, "the setting 'median'"),
        ({"pooling": {"pooling_mode_attention": True}}, "the setting 'pooling_mode_attention'"),
        ({"transformer": {"tokenizer_args": {"add_eos_token": True}}}, "the setting 'tokenizer_args'"),
    ],
)
def test_what_the_onnx_route_lacks_is_never_ignored(folder, load, no_library, files, cause):
    with pytest.raises(SparkpoolError, match=rf"{cause}.*sparkpool\[sentence-transformers\]"):
        load(describe_teacher(folder, **files))


def test_a_network_in_several_files_needs_the_library(folder, load, no_library):
    onnx.save(onnx.load(folder / "model.onnx"), folder / "model.onnx", save_as_external_data=True)
    with pytest.raises(SparkpoolError, match=r"in several files.*pip install"):
        load(describe_teacher(folder))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("modules.json", '[{"type": "own.Head", "path": ""}]', r"code of its own \(own.Head\)"),
        (
            "modules.json",
            '[{"type": "sentence_transformers.Transformer", "path": ".."}]',
            "outside the model",
        ),
        ("modules.json", '{"0": 1}', "not as sentence-transformers writes them"),
        ("sentence_bert_config.json", "<html>", "is not JSON"),
        ("1_Pooling/config.json", None, "1_Pooling/config.json, which is missing"),
    ],
)
def test_unusable_settings_are_refused(folder, load, name, content, cause):
    file = describe_teacher(folder) / name
    file.write_text(content) if content else file.unlink()
    with pytest.raises(SparkpoolError, match=cause):
        load(folder)


@pytest.mark.parametrize("name", SETTINGS_FILES)
@pytest.mark.parametrize("status", [403, 503])
def test_a_setting_that_the_hub_fails_to_give_stops_the_teacher(hub, published, load, name, status):
    for weights in ("model.onnx", "tokenizer.json"):  # another client has fetched these
        hf_hub_download("org/tiny", weights)
    hub.failures = {name: status}
    for _ in range(2):  # the second run finds what the first has left in the cache
        with pytest.raises(SparkpoolError, match=f"{name} is not in the cache.*{status}"):
            load("hf:org/tiny")
    hub.failures = {}
    assert_allclose(load("hf:org/tiny").embed(TEXTS), CLS_VECTORS, atol=1e-5)


def test_a_cache_of_the_weights_alone_is_not_taken_for_the_model(hub, published, load):
    for weights in ("model.onnx", "tokenizer.json"):
        hf_hub_download("org/tiny", weights)
    hub.go_offline()
    with pytest.raises(SparkpoolError, match="not in the cache"):
        load("hf:org/tiny")


@pytest.mark.parametrize("lacking", [{}, {"modules.json": 404}])
def test_a_mirrors_plain_404_is_one_absent_file_and_is_asked_for_once(hub, published, load, lacking):
    hub.is_mirror, hub.failures = True, lacking
    assert_allclose(load("hf:org/tiny").embed(TEXTS), CLS_VECTORS, atol=1e-5)
    hub.requests.clear()
    assert_allclose(load("hf:org/tiny").embed(TEXTS), CLS_VECTORS, atol=1e-5)
    assert hub.requests == []


@pytest.mark.parametrize("obstacle", ["proxy", "gate", "outage", "offline"])
@pytest.mark.parametrize("is_plain_export", [False, True])
def test_a_complete_cache_is_enough(hub, published, load, obstacle, is_plain_export):
    if is_plain_export:
        for name in SETTINGS_FILES:
            (published / name).unlink()
    (published / "README.md").write_text("A tiny model")
    for file in filter(Path.is_file, published.rglob("*")):  # as `hf download` does
        hf_hub_download("org/tiny", str(file.relative_to(published)))
    hub.is_gated, hub.failures = obstacle == "gate", {"*": 503} if obstacle == "outage" else {}
    if obstacle == "proxy":
        hub.become_a_refusing_proxy()
    if obstacle == "offline":
        hub.go_offline()
    expected = teacher_vectors(TEXTS[:1]) if is_plain_export else CLS_VECTORS[:1]
    assert_allclose(load("hf:org/tiny").embed(TEXTS[:1]), expected, atol=1e-5)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_with_no_onnx_file_is_told_so_before_its_weights_are_fetched(
    hub, published, load, no_library, is_mirror
):
    hub.is_mirror = is_mirror
    shutil.move(published / "model.onnx", published / "model.safetensors")
    for _ in range(2):
        with pytest.raises(
            SparkpoolError, match=r"no ONNX file.*sparkpool\[sentence-transformers\]"
        ) as error:
            load("hf:org/tiny")
        assert "network" not in str(error.value) and "org/tiny/model.safetensors" not in hub.requests
        hub.go_offline()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_mistyped_name_is_blamed(hub, load, is_mirror):
    hub.is_mirror = is_mirror
    with pytest.raises(SparkpoolError, match="Check the name"):
        load("hf:org/tnyi")


@pytest.mark.slow
def test_real_models_give_the_vectors_of_sentence_transformers():
    python = os.environ.get("SPARKPOOL_TORCH") or pytest.skip("set SPARKPOOL_TORCH to run this test")
    checks = Path(__file__).with_name("library_checks.py")
    done = subprocess.run(
        [python, "-m", "pytest", "-q", checks], cwd=checks.parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
