from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from sparkpool import SparkpoolError
from sparkpool.tokens.subwords import SubwordTokenizer
from sparkpool.tokens.texts import as_texts

LESSON = [
    "The cat sat  on the mat, didn't it?",
    "Café crème 中文 1999 ΣΟΦΟΣ",
    "the cats' mats\n\nare   on it",
]
FRAGMENTS = [
    *" ".join(LESSON).split(),
    *[" ", " ", " ", "  ", "'s", "<mask>", "[UNK]", "on it"],
    *["CAT", "[unk]", "##s", "s" * 99, "q", "-", "_", "~", "\x7f"],
    *"\t\n\r\0\x0b\x1c\x85\u00a0\u00a8\u0301\u200b\u2003\u3000\ufffd▁😀",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=14).map("".join)

MODELS = {
    "wordpiece": (lambda: models.WordPiece(unk_token="[UNK]"), trainers.WordPieceTrainer, {}),
    "bpe": (lambda: models.BPE(unk_token="[UNK]"), trainers.BpeTrainer, {}),
    "unigram": (models.Unigram, trainers.UnigramTrainer, {"unk_token": "[UNK]"}),
}
MASK = AddedToken("<mask>", lstrip=True)
EXACT_MASK = AddedToken("<mask>", lstrip=True, normalized=False)
KINDS = {
    "bert": ("wordpiece", normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer(), EXACT_MASK),
    "cased bert": (
        "wordpiece",
        normalizers.BertNormalizer(lowercase=False),
        pre_tokenizers.BertPreTokenizer(),
        AddedToken("[UNK]s", normalized=False),
    ),
    "bert with an exact word": (
        "wordpiece",
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
        AddedToken("café", normalized=False),
    ),
    "bert with a word": ("wordpiece", normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer(), "at"),
    "added phrase": ("wordpiece", None, pre_tokenizers.BertPreTokenizer(), "on it"),
    "whitespace": ("bpe", normalizers.NFKC(), pre_tokenizers.Whitespace(), MASK),
    "replacing": ("bpe", normalizers.Replace("e c", "x"), pre_tokenizers.Whitespace(), MASK),
    "gpt": ("bpe", None, pre_tokenizers.ByteLevel(add_prefix_space=False), MASK),
    "gpt with prefix": ("bpe", normalizers.NFC(), pre_tokenizers.ByteLevel(add_prefix_space=True), MASK),
    "gpt stripping right": ("bpe", None, pre_tokenizers.ByteLevel(False), AddedToken("<mask>", rstrip=True)),
    "bytes unsplit": ("bpe", None, pre_tokenizers.ByteLevel(use_regex=False), MASK),
    "metaspace": ("unigram", normalizers.NFKC(), pre_tokenizers.Metaspace(), MASK),
    "metaspace first": ("unigram", None, pre_tokenizers.Metaspace(prepend_scheme="first"), MASK),
    "metaspace unsplit": ("bpe", None, pre_tokenizers.Metaspace(split=False), MASK),
    "unsplit": ("bpe", None, None, MASK),
}


def pair_of(library):
    """Ours is made while `library` still pads and truncates, which it must ignore."""
    library.enable_padding(length=9)
    library.enable_truncation(5)
    ours = SubwordTokenizer(library.to_str(), np.arange(library.get_vocab_size()))
    library.no_padding()
    library.no_truncation()
    return ours, library


@cache
def trained(kind):
    name, normalizer, splitter, added = KINDS[kind]
    model, trainer, extra = MODELS[name]
    library = Tokenizer(model())
    library.normalizer, library.pre_tokenizer = normalizer, splitter
    lesson = {"vocab_size": 120, "special_tokens": ["[UNK]", "[CLS]"], "show_progress": False, **extra}
    library.train_from_iterator(LESSON * 3, trainer(**lesson))
    library.add_tokens([added])
    library.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)])
    return pair_of(library)


def assert_same_ids(ours, library, texts):
    tokens = ours.tokenize(as_texts(texts))
    expected = [library.encode(text or "", add_special_tokens=False).ids for text in texts]
    assert [tokens.ids[start:stop].tolist() for start, stop in pairwise(tokens.offsets)] == expected


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(texts=st.lists(TEXTS | st.none(), max_size=6))
def test_ids_are_the_librarys(kind, texts):
    assert_same_ids(*trained(kind), texts)


@pytest.mark.parametrize("kind", ["bert", "cased bert"])
@settings(max_examples=150)
@given(texts=st.lists(TEXTS, max_size=6))
@example(texts=["A[UNK]S<mask>.[CLS][UNK]s <MASK>é", "[UN", "K] x[unk]é"])
def test_the_compiled_wordpiece_gives_the_librarys_ids(kind, texts):
    ours, library = trained(kind)
    assert ours._wordpiece
    assert_same_ids(ours, library, texts)


def test_lowering_makes_no_added_token():
    assert_same_ids(*trained("bert with an exact word"), ["Café café CAFé’s"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_is_cut_only_where_that_changes_nothing(kind, monkeypatch):
    monkeypatch.setattr("sparkpool.tokens.tokenizer._SECTION_BYTES", 5)
    assert_same_ids(
        *trained(kind), ["".join(np.random.default_rng(0).choice(np.array(FRAGMENTS, object), 1500))]
    )


def test_too_much_for_the_library_is_refused():
    with pytest.raises(SparkpoolError, match="Split the text into rows"):
        trained("unsplit")[0].tokenize(as_texts(["the cat " * 1_300_000]))


def test_each_word_of_a_list_is_tokenized_alone():
    ours, library = trained("bert")
    expected = library.encode(["cats", "mat,"], is_pretokenized=True, add_special_tokens=False).ids
    tokens = ours.tokenize(as_texts([None, ["cats", None, "mat,"]]))
    assert (tokens.ids.tolist(), tokens.offsets.tolist()) == (expected, [0, 0, len(expected)])


def test_unknown_words_are_those_whose_token_has_no_row():
    ours, library = trained("bert")
    without_unk = ours.renumbered(np.arange(library.get_vocab_size()) - 1)
    assert without_unk.unknown_words(as_texts(["the жук sat", None])) == ["жук"]


@pytest.fixture(scope="module")
def minilm():
    return pair_of(Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))


@pytest.mark.slow
@given(texts=st.lists(TEXTS, max_size=20))
def test_minilm_on_odd_text(minilm, texts):
    assert_same_ids(*minilm, texts)


@pytest.mark.slow
def test_minilm_on_real_text(minilm, data_folder):
    assert_same_ids(*minilm, (data_folder / "sick" / "SICK_trial.txt").read_text().splitlines())
    assert_same_ids(*minilm, (data_folder / "twitter" / "test.data").read_text().splitlines())
