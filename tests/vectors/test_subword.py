import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from model2vec import StaticModel
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from sparkpool import PoolingVectorizer
from sparkpool.errors import SparkpoolError
from sparkpool.vectors import source_stamps

TOKENS = ["[PAD]", "[UNK]", "red", "green", "blue"]
TABLE = np.array([[0, 0], [9, 9], [1, -2], [3, 4], [5, 6]], np.float32)
CLEAN = {0: None, 1: None, 2: [1, -2], 3: [3, 4], 4: [5, 6]}
BERT = "embeddings.word_embeddings.weight"


def tokenizer():
    made = Tokenizer(models.WordPiece({token: i for i, token in enumerate(TOKENS)}, unk_token="[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made


def model(folder, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer().save(str(folder / "tokenizer.json"))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1"])
@pytest.mark.parametrize("name", [BERT, f"bert.{BERT}", "wte.weight", "model.embed_tokens.weight"])
def test_the_input_table_is_found_among_other_tensors(load, tmp_path, name, dtype):
    padded = np.vstack([TABLE, np.ones((3, 2))]).astype(dtype)  # as T5 pads its table
    tensors = {"embeddings.position_embeddings.weight": np.ones((9, 2)), name: padded, "z": np.ones(())}
    assert load(model(tmp_path, tensors)).table == CLEAN


def test_bfloat16_is_widened(load, tmp_path):
    halves = np.array([[0, 0], [0x4110] * 2, [0x3F80, 0xC000], [0x4040, 0x4080], [0x40A0, 0x40C0]], "<u2")
    file = model(tmp_path, {BERT: halves.view("f2")}) / "model.safetensors"
    content = file.read_bytes().replace(b'"F16"', b'"BF16"')
    file.write_bytes((int.from_bytes(content[:8], "little") + 1).to_bytes(8, "little") + content[8:])
    assert load(tmp_path).table == CLEAN


def test_sentence_transformers_keeps_a_static_model_one_folder_down(load, tmp_path):
    model(tmp_path / "0_StaticEmbedding", {"embedding.weight": TABLE})
    assert load(tmp_path).table == CLEAN


def test_a_unigram_tokenizer_names_its_unknown_token_by_id(load, tmp_path):
    path = model(tmp_path, {"shared.weight": TABLE}) / "tokenizer.json"
    Tokenizer(models.Unigram([(token, -1.0) for token in TOKENS], unk_id=1)).save(str(path))
    assert load(tmp_path).table == CLEAN


@pytest.mark.parametrize("weights", [None, np.array([1, 1, 0.5, 2, 3])])
@pytest.mark.parametrize("mapping", [None, np.array([0, 1, 2, 1, 2])])
def test_model2vec_gives_the_same_token_vectors(load, tmp_path, weights, mapping):
    table = TABLE if mapping is None else TABLE[:3]
    theirs = StaticModel(table, tokenizer(), normalize=False, weights=weights, token_mapping=mapping)
    theirs.save_pretrained(tmp_path)
    assert list(load(tmp_path).table.values()) == [None, None, *theirs.encode(TOKENS[2:]).tolist()]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"conv.weight": TABLE}, r"\(conv\.weight\)"),
        ({BERT: TABLE[:3]}, "5 tokens, but its embedding table only 3"),
        ({BERT: TABLE[0]}, "two axes"),
        ({BERT: TABLE * np.nan}, "row 0 holds NaN"),
        ({BERT: TABLE > 0}, "stored as BOOL"),
        ({"embeddings": TABLE, "mapping": np.array([0, 1, 2, 3, 5])}, "do not fit"),
        ({"embeddings": TABLE, "weights": np.ones(4)}, "do not fit"),
    ],
)
def test_bad_tensors_are_refused(load, tmp_path, tensors, message):
    with pytest.raises(SparkpoolError, match=message):
        load(model(tmp_path, tensors))


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("size", [0, 20, -3])
def test_a_cut_off_file_is_named(load, tmp_path, name, size):
    path = model(tmp_path, {BERT: TABLE}) / name
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(SparkpoolError, match=rf"{name}.*Fetch it again"):
        load(tmp_path)


def test_weights_need_their_tokenizer(load, tmp_path):
    with pytest.raises(SparkpoolError, match="Give its folder"):
        load(model(tmp_path, {BERT: TABLE}) / "model.safetensors")
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(SparkpoolError, match=r"no tokenizer\.json"):
        load(tmp_path)


@pytest.fixture
def cached(save, tmp_path, monkeypatch):
    """The snapshot folder of org/tiny, in the hub library's cache on a machine with no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    save("hub/models--org--tiny/refs/main", "a" * 40)
    return model(tmp_path / "hub/models--org--tiny/snapshots" / ("a" * 40), {BERT: TABLE})


def test_a_rerun_keeps_its_revision_when_another_client_moves_the_cache_on(cli, save, cached, tmp_path):
    def fit(source, *flags):
        return cli("fit", "--vectors", source, "--method", "mean", "--model", tmp_path / "model", *flags)

    first = fit("hf:org/tiny").summary
    assert first["fitted"]["revisions"] == {"hf:org/tiny": "a" * 40}
    model(cached.with_name("b" * 40), {BERT: TABLE + 1})
    save("hub/models--org--tiny/refs/main", "b" * 40)
    assert fit("hf:org/tiny").summary["status"] == "up to date"
    assert fit("hf:org/tiny", "--overwrite").summary["fingerprint"] == first["fingerprint"]
    assert fit(f"hf:org/tiny@{'b' * 40}", "--overwrite").summary["fingerprint"] != first["fingerprint"]


@pytest.mark.parametrize(
    ("dtype", "beside"), [("u4", "scales"), ("u4", None), ("i4", None), ("u1", None), ("i1", "weight_scale")]
)
def test_a_packed_or_scaled_table_is_refused(load, tmp_path, dtype, beside):
    tensors = {"model.embed_tokens.weight": abs(TABLE).astype(dtype)}
    tensors |= {f"model.embed_tokens.{beside}": TABLE} if beside else {}
    with pytest.raises(SparkpoolError, match=r"quantised.*float32"):
        load(model(tmp_path, tensors))


def test_punctuation_that_a_counts_file_lacks_weighs_as_its_commonest_word(save, tmp_path):
    folder = model(tmp_path / "table", {BERT: TABLE})
    (folder / "tokenizer.json").write_text(tokenizer().to_str().replace("blue", "'"))
    pooler = PoolingVectorizer(folder, counts=save("counts", "red 9\ngreen 1\n"), remove_components=0)
    np.testing.assert_allclose(pooler.fit_transform(["'"]), TABLE[4:] * 1e-3 / (1e-3 + 0.9), rtol=1e-5)


def test_a_cached_model_needs_no_network(load, cached):
    assert load("hf:org/tiny").table == load(f"hf:org/tiny@{'a' * 40}").table == CLEAN


def test_of_a_sharded_model_only_the_tables_shard_is_needed(load, cached):
    (cached / "model.safetensors").rename(cached / "model-2.safetensors")
    index = {"weight_map": {"a.weight": "model-1.safetensors", BERT: "model-2.safetensors"}}
    (cached / "model.safetensors.index.json").write_text(json.dumps(index))
    assert load("hf:org/tiny").table == CLEAN


def test_a_hub_models_stamps_depend_on_its_content_alone(cached, tmp_path, monkeypatch):
    before = source_stamps("hf:org/tiny")
    shutil.copytree(tmp_path / "hub", tmp_path / "other", copy_function=shutil.copyfile)
    model(cached, {BERT: TABLE + 1})
    assert source_stamps("hf:org/tiny") != before
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "other"))
    assert source_stamps("hf:org/tiny") == before


@pytest.mark.parametrize(
    ("source", "message"),
    [("hf:org/other", "not in the cache"), ("hf:", "ORG/NAME"), ("hf:a/b/c", "ORG/NAME")],
)
def test_a_model_that_cannot_be_had_is_explained(load, cached, source, message):
    with pytest.raises(SparkpoolError, match=message):
        load(source)


@pytest.mark.slow
def test_minilm_matches_the_safetensors_library(load):
    source = "hf:sentence-transformers/all-MiniLM-L6-v2"
    expected = np.delete(
        load_file(hf_hub_download(source[3:], "model.safetensors"))[BERT], 100, axis=0
    )  # less [UNK]
    np.testing.assert_array_equal(load(source).matrix, expected)
