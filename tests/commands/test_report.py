"""What the report says to a reader who knows nothing of sparkpool."""

import html
import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from sparkpool import TextClassifier
from tests.topics import make_model, posts

TRAIN, TEST = posts(400).to_pandas(), posts(200, seed=1).to_pandas()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def report(tmp_path, model, cli):
    """The page for the rows, of a predictor that was trained on TRAIN's texts with these labels."""

    def report(rows, *flags, labels=TRAIN["label"]):
        TextClassifier(model=model).fit(TRAIN["text"], labels).predictor_.save(tmp_path / "p", overwrite=True)
        rows.to_parquet(tmp_path / "test.parquet")
        places = ("--predictor", tmp_path / "p", "--input", tmp_path / "test.parquet")
        summary = cli("evaluate", *places, "--report", tmp_path / "r", *flags).summary
        return Path(summary["report"]).read_text("utf-8")

    return report


def body_of(page):
    """The words that a reader sees, without the technical details at the foot."""
    body = page.partition("<body>")[2].partition("<footer>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


def test_it_has_a_title_a_date_and_a_verdict_and_no_jargon_or_paths(tmp_path, report):
    before = date.today()
    page = report(TEST, "--title", "Tickets <b>& more</b>")
    body = body_of(page)
    assert body.startswith("Tickets <b>& more</b>") and "<b>" not in page
    assert before <= date.fromisoformat(re.search(r'datetime="(.*?)"', page)[1]) <= date.today()
    assert body.index("The predictor beats the baseline") < 200
    assert not re.search(r"(?i)\b(svm|sif|f1|macro|tokens?|tuning|trials|precision|recall|coverage)\b", body)
    assert str(tmp_path.parent) not in page and "test.parquet" in body
    assert body_of(report(TEST, "--title", "Again")).startswith("Again")


def test_a_useless_predictor_is_called_so_first(report):
    labels = np.random.default_rng(0).choice(["a", "b"], 600, p=[0.7, 0.3])
    body = body_of(report(TEST.assign(label=labels[400:]), labels=labels[:400]))
    assert body.index("does not beat the baseline") < 200 and "Check that the texts can tell" in body


def test_unfamiliar_texts_and_training_rows_are_pointed_out(report):
    rows = TRAIN[:100].assign(text=[*TRAIN["text"][:40], *["ein ganz anderer Satz steht hier"] * 60])
    body = body_of(report(rows))
    assert "60.0% of these texts are unlike the training texts" in body
    assert "trained on 40 of these texts" in body


@pytest.mark.parametrize("several", [False, True])
def test_a_mistake_has_its_whole_text_with_the_reasons_marked(report, several):
    text = "seaaa Seaab " + "and so on " * 300 + "seabb <i>the end</i>"
    labels = (
        [[label] * (row % 9 > 0) for row, label in enumerate(TRAIN["label"])] if several else TRAIN["label"]
    )
    page = report(TEST[:1].assign(text=text, label="tax"), labels=labels)
    assert text in body_of(page) and "<details>" in page.partition("Confident mistakes")[2]
    marked = set(re.findall(r'<mark class="for" title[^>]*>(.*?)</mark>', page))
    assert "Seaab" in marked
