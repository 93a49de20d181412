"""Labels as annotation tools, spreadsheets and data set libraries export them."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool import Predictor
from sparkpool.learning.data.labels import find_joined_list
from tests.topics import TOPICS, make_model

# Each text has two words of each of its topics, and every combination of one or two topics occurs.
LABELS = [["cat"], ["sea"], ["tax"], ["cat", "sea"], ["cat", "tax"], ["sea", "tax"]] * 10
TEXTS = [
    " ".join(f"{topic}{'abcd'[row % 4]}{'abcde'[(row + step) % 5]}" for topic in own for step in (0, 2))
    for row, own in enumerate(LABELS)
]
HOT = [[int(topic in own) for topic in TOPICS] for own in LABELS]
SINGLE = [(text, own[0]) for text, own in zip(TEXTS, LABELS, strict=True) if len(own) == 1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model")).location


@pytest.fixture
def train(tmp_path, model, cli):
    def train(file, *flags, label="label"):
        places = ("--input", file, "--predictor", tmp_path / "p", "--model", model, "--overwrite")
        return cli("train", *places, "--label", label, *flags)

    return train


@pytest.fixture
def evaluate(tmp_path, cli):
    return lambda file, *flags: cli("evaluate", "--predictor", tmp_path / "p", "--input", file, *flags)


@pytest.fixture
def table(tmp_path):
    """Saves the columns beside TEXTS, in the format of the name."""

    def table(name, **columns):
        rows, file = pd.DataFrame({"text": TEXTS} | columns), tmp_path / name
        if name.endswith(".jsonl"):
            rows.to_json(file, orient="records", lines=True)
        else:
            (rows.to_csv if name.endswith(".csv") else rows.to_parquet)(file, index=False)
        return file

    return table


def answers(tmp_path):
    return [sorted(own) for own in Predictor.load(tmp_path / "p").predict(TEXTS)]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.jsonl", list),
        ("a.parquet", lambda hot: np.array(hot, bool)),
        ("a.csv", str),
        ("a.csv", lambda hot: str(np.array(hot, float))),
    ],
)
def test_lists_of_0_and_1_give_a_label_for_each_position(tmp_path, train, evaluate, table, name, form):
    file = table(name, label=list(map(form, HOT)))
    assert train(file, "--dev", table("dev.jsonl", label=HOT)).summary["classes"] == ["0", "1", "2"]
    assert answers(tmp_path) == [np.flatnonzero(hot).tolist() for hot in HOT]
    assert [each["rows"] for each in evaluate(file).summary["classes"]] == [30, 30, 30]


def test_lists_of_class_numbers_are_not_positions(tmp_path, train, evaluate, table):
    numbers = [np.flatnonzero(hot).tolist() for hot in HOT]
    assert train(table("a.jsonl", label=numbers)).code == 0
    assert answers(tmp_path) == numbers
    assert evaluate(table("hot.jsonl", label=HOT)).summary["micro_f1"] == 1
    of_two = [[number for number in own if number < 2] for own in numbers]
    assert train(table("a.jsonl", label=of_two)).code == 0
    assert answers(tmp_path) == of_two


def test_lists_of_0_and_1_must_have_one_length(train, evaluate, table):
    assert train(table("a.jsonl", label=[[1, 0], *HOT[1:]])).refused("2 values and others 3")
    assert train(table("a.jsonl", label=HOT)).code == 0
    assert evaluate(table("b.jsonl", label=[[0, *hot] for hot in HOT])).refused("4 labels", "training to 3")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.csv", str),
        ("a.csv", lambda own: str(np.array(own))),
        ("a.jsonl", lambda own: {"choices": own}),
        ("a.jsonl", lambda own: {"choices": own} if own[1:] else own[0]),
        ("a.parquet", lambda own: {topic: float(topic in own) for topic in TOPICS}),
    ],
)
def test_printed_lists_and_objects_are_several_labels(tmp_path, train, table, name, form):
    assert train(table(name, label=list(map(form, LABELS)))).summary["classes"] == TOPICS
    assert answers(tmp_path) == LABELS


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=30)))
def test_a_list_is_read_back_however_it_was_printed(labels):
    from sparkpool.learning.data.printed_lists import printed_labels

    array = np.array(labels, object)
    scalars = list(map(np.str_, labels))
    for printed in (
        str(labels),
        str(tuple(labels)),
        json.dumps(labels),
        str(array),
        repr(array),
        str(scalars),
    ):
        assert printed_labels(printed) == labels, printed


def test_brackets_alone_make_no_list_and_exact_labels_keeps_any_cell(train, table):
    names = {"cat": "[bug]", "sea": "(0, 5]", "tax": "(5, 9)"}
    assert set(train(table("a.csv", label=[names[own[0]] for own in LABELS])).summary["classes"]) == set(
        names.values()
    )
    assert len(train(table("a.csv", label=list(map(str, LABELS))), "--exact-labels").summary["classes"]) == 6
    scored = [json.dumps({"name": own[0], "score": 0.9}) for own in LABELS]
    assert train(table("a.csv", label=scored)).refused("nested value", "--exact-labels")


def test_label_studios_whole_export_gives_the_choices_of_all_annotations(tmp_path, train, save):
    def task(text, own):
        annotations = [{"result": [{"value": {"choices": choices}}]} for choices in (own, own[:1])]
        return {"data": {"text": text}, "annotations": annotations if own else []}

    file = save("full.json", json.dumps([*map(task, TEXTS, LABELS), task("cataa", [])]))
    summary = train(file, "--text", "data.text", label="annotations.result.value.choices").summary
    assert (summary["classes"], summary["unlabelled_rows"]) == (TOPICS, 1)
    assert answers(tmp_path) == LABELS


@pytest.mark.parametrize(
    ("form", "separator"),
    [("#".join, "#"), ("\n".join, "\\n"), (lambda own: f"[{', '.join(own)}]", ",")],
)
def test_joined_labels_are_refused_with_a_way_out_that_works(tmp_path, train, table, form, separator):
    file = table("a.csv", label=list(map(form, LABELS)))
    assert train(file).refused("list of other labels", f"--label-separator '{separator}'")
    assert train(file, "--label-separator", separator).code == 0
    assert answers(tmp_path) == LABELS


@pytest.mark.parametrize("separator", [*"#;|~^*@\\\t·、，/+& ", "||", "::", " & ", " - "])
def test_any_separator_is_noticed(separator):
    assert find_joined_list(Counter(map(separator.join, LABELS)))[1] == (separator.strip() or separator)


@pytest.mark.parametrize("separator", "#;|,")
@pytest.mark.parametrize("alone", [[], ["cat"]])
def test_lists_are_noticed_though_their_labels_never_stand_alone(separator, alone):
    cells = [separator.join(own) for own in LABELS if len(own) > 1]
    assert find_joined_list(Counter(cells + alone))[1] == separator


@pytest.mark.parametrize(
    "labels",
    [
        ["C", "C#", "F", "F#", "C++"],
        ["1", "1.5", "2", "2.5", "3", "3.5", "5"],
        ["hip", "hop", "hip hop"],
        ["Smith, Ann", "Smith, Bo", "Jones, Ann", "Jones, Bo"],
        ["bill > late", "bill > wrong", "parcel > late", "parcel > wrong"],
        ["en-fr", "fr-en", "en-de", "de-en"],
        ["sport", "sport/tennis", "sport/golf", "news/world"],
    ],
)
def test_names_that_hold_signs_are_no_lists(labels):
    assert find_joined_list(Counter(labels)) is None


@pytest.mark.parametrize("between", [", ", ",", "; "])
def test_commas_between_fasttexts_labels_are_not_part_of_them(tmp_path, train, save, between):
    lines = (
        between.join(f"__label__{t}" for t in own) + f" {text}"
        for text, own in zip(TEXTS, LABELS, strict=True)
    )
    assert train(save("a.txt", "\n".join(lines))).summary["classes"] == TOPICS
    assert answers(tmp_path) == LABELS


def test_each_label_may_have_a_column_that_says_yes_or_no(tmp_path, model, cli, train, evaluate, table):
    cat, sea, tax = np.array(HOT, bool).T
    file = table("a.csv", cat=cat.astype(int), sea=np.where(sea, "Yes", "No"), tax=np.where(tax, "x", ""))
    others = ("--label", "sea", "--label", "tax")
    assert train(file, *others, label="cat").summary["classes"] == TOPICS
    assert answers(tmp_path) == LABELS and evaluate(file).summary["micro_f1"] == 1

    assert cli("encode", "--model", model, "--input", file, "--output", tmp_path / "f").code == 0
    places = ("--features", tmp_path / "f", "--predictor", tmp_path / "q")
    assert cli("train", *places, "--label", "cat", *others).summary["classes"] == TOPICS

    file = table("b.csv", cat=cat, sea=sea, tax=np.where(tax, "maybe", "no"))
    assert train(file, *others, label="cat").refused("'tax' holds 'maybe'")


def test_a_missing_column_is_blamed_on_its_own_flag(train, evaluate, table):
    file = table("a.csv", label=[own[0] for own in LABELS])
    assert train(file, label="topic").refused("'topic'", "Choose one with --label.")
    for flag in ("--weight", "--text"):
        assert train(file, flag, "nope").refused("'nope'", f"Choose one with {flag}.")
    assert train(file).code == 0
    assert evaluate(table("b.csv", topic=TEXTS)).refused("'label'", "Choose one with --label.")


@pytest.mark.parametrize("flag", ["--weight", "--precision", "--encoding", "--config", "--cores"])
def test_no_flag_takes_the_last_of_two_values(train, flag):
    assert train("a.csv", flag, 1, flag, 2).refused(f"Give {flag} once")


def with_class_label(file, names, unlabelled=0):
    """As Hugging Face's `datasets` saves a `ClassLabel` column."""
    numbers = [-1] * unlabelled + [names.index(topic) for _, topic in SINGLE[unlabelled:]]
    features = {
        "text": {"dtype": "string", "_type": "Value"},
        "label": {"names": names, "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file.parent.mkdir(exist_ok=True)
    pq.write_table(
        pa.table({"text": [text for text, _ in SINGLE], "label": numbers}, metadata=metadata), file
    )
    return file


def test_a_class_label_has_names_and_minus_one_is_no_label(tmp_path, train, evaluate):
    file = with_class_label(tmp_path / "a.parquet", ["tax", "cat", "sea"], unlabelled=6)
    summary = train(file).summary
    assert (summary["classes"], summary["unlabelled_rows"]) == (["tax", "cat", "sea"], 6)
    assert Predictor.load(tmp_path / "p").predict(["cataa catab", "taxaa taxab"]).tolist() == [1, 0]
    scores = evaluate(file, "--report", tmp_path / "r").summary
    assert [each["label"] for each in scores["classes"]] == ["tax", "cat", "sea"]
    assert ">tax<" in Path(scores["report"]).read_text()

    pq.write_table(pq.read_table(file).replace_schema_metadata(), tmp_path / "plain.parquet")
    assert evaluate(tmp_path / "plain.parquet").summary["accuracy"] == 1
    assert train(tmp_path / "plain.parquet").summary["classes"] == ["-1", "0", "1", "2"]


def test_class_labels_in_another_order_are_matched_by_name(tmp_path, model, cli, train, evaluate, save):
    first = with_class_label(tmp_path / "both/a.parquet", TOPICS)
    second = with_class_label(tmp_path / "both/b.parquet", TOPICS[::-1])
    named = save("named.csv", "text,label\n" + "".join(f"{text},{topic}\n" for text, topic in SINGLE))
    for trained_on in (named, first):
        assert train(trained_on).code == 0
        assert [evaluate(file).summary["accuracy"] for file in (first, second, named)] == [1, 1, 1]

    for name, file in (("f", first), ("g", second)):
        assert cli("encode", "--model", model, "--input", file, "--output", tmp_path / name).code == 0
    assert (
        cli("train", "--features", tmp_path / "f", "--predictor", tmp_path / "q", "--label", "label").code
        == 0
    )
    assert (
        cli("evaluate", "--features", tmp_path / "g", "--predictor", tmp_path / "q").summary["accuracy"] == 1
    )
    assert train(tmp_path / "both").refused(str(TOPICS), str(TOPICS[::-1]))


def test_composed_and_decomposed_letters_are_one_class(train, evaluate, table):
    names = {"cat": "Zugänge", "sea": "결제", "tax": "frais de port"}
    composed = [names[topic] for _, topic in SINGLE]
    pasted = [unicodedata.normalize("NFD", name).replace(" ", "\xa0") + "\u200b" for name in composed]
    texts = [text for text, _ in SINGLE]
    assert train(table("a.csv", text=texts, label=composed)).code == 0
    assert evaluate(table("b.csv", text=texts, label=pasted)).summary["accuracy"] == 1


def test_evaluating_only_some_of_the_label_columns_is_refused(train, cli, tmp_path):
    pd.DataFrame(HOT, columns=TOPICS).assign(text=TEXTS).to_csv(file := tmp_path / "hot.csv", index=False)
    assert train(file, "--label", "sea", "--label", "tax", label="cat").code == 0
    evaluate = "evaluate", "--predictor", tmp_path / "p", "--input", file
    assert cli(*evaluate, "--label", "sea").refused("Leave out --label")
    assert cli(*evaluate, "--label", "sea", "--label", "cat").refused("Leave out --label")
    assert cli(*evaluate).summary["macro_f1"] == 1
