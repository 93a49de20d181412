import numpy as np
import pandas as pd
import pytest

from sparkpool.model.language import MAX_FOREIGN_SHARE, foreign_share
from sparkpool.model.scripts import scripts_of

ENGLISH = "The parcel arrived two days late, and the box was damaged."


@pytest.mark.parametrize(
    ("text", "scripts"),
    [
        ("Das Paket kam zwei Tage zu spät, und der Karton war beschädigt.", ["Latin"]),
        ("EL PAQUETE LLEGÓ DOS DÍAS TARDE Y LA CAJA ESTABA ROTA", ["Latin"]),
        ("Paketnya datang terlambat dua hari dan kotaknya rusak.", ["Latin"]),
        ("Посылка из Amazon опоздала на 2 дня.", ["Cyrillic", "Latin"]),
        ("荷物が二日遅れて届きました。ダンボール", ["Hiragana", "Han", "Katakana"]),
        ("ⴰⵣⵓⵍ ⴼⵍⵍⴰⵡⵏ", ["Tifinagh"]),
    ],
)
def test_other_languages_are_told_from_english(text, scripts):
    assert foreign_share([text, ENGLISH, ENGLISH, ENGLISH, "", "12:30"]) == 0.25
    assert scripts_of([text]) == scripts


def test_codes_and_a_stray_foreign_text_do_not_make_a_corpus_foreign():
    random = np.random.default_rng(0)
    codes = [f"ERR-{random.integers(9999)} x{random.integers(1 << 40):x}" for _ in range(200)]
    assert foreign_share([*codes, "Посылка опоздала"]) < MAX_FOREIGN_SHARE
    assert foreign_share([]) == 0


@pytest.mark.parametrize("name", ["topics/stackoverflow", "topics/snippets", "neighbours/abt-buy/corpus"])
def test_english_jargon_is_english(data_folder, name):
    texts = pd.read_csv(data_folder / f"{name}.csv.gz").text.sample(300, random_state=0)
    assert foreign_share(list(texts)) < MAX_FOREIGN_SHARE / 2
