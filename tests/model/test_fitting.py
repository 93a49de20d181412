import pytest

from sparkpool import SparkpoolError
from sparkpool.engine.interface import InlineEngine
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.options import FitOptions


def test_two_spellings_of_a_method_are_one():
    assert FitOptions(" SIF + mean") == FitOptions("sif", remove_components=1)
    assert FitOptions("pca") == FitOptions("pca+mean")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ggd_fv"}, "Did you mean 'ggd-fv'"),
        ({"method": "mean+pca"}, "out of place"),
        ({"method": "pca+ica"}, "out of place"),
        ({"method": ""}, "unknown part"),
        ({"method": "ggd-fv", "remove_components": 1}, "mean pooling only"),
        ({"method": "scale", "dimensions": 2}, "needs pca"),
        ({"max_words": 0}, "1 or more"),
        ({"max_words": 2.5}, "whole number"),
        ({"sif_a": float("nan")}, "above 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SparkpoolError, match=message):
        FitOptions(**options)


@pytest.mark.parametrize(
    "options",
    [FitOptions("sif"), FitOptions("idf"), FitOptions("zipf"), FitOptions("mean", corpus_words=True)],
)
def test_a_missing_corpus_is_named_before_the_vectors_are_read(options):
    with pytest.raises(SparkpoolError, match="--input"):
        fit_encoder("no such file", options, InlineEngine())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"texts": ["w1 w2"] * 19 + ["zebra"] * 5}, "has 19"),
        ({"texts": ["zebra"] * 30}, "None of the 30 tokens"),
        ({"remove_components": 4}, "3 or less"),
    ],
)
def test_a_corpus_that_cannot_give_the_statistics_is_refused(world, settings, message):
    with pytest.raises(SparkpoolError, match=message):
        world.fit("sif", **settings)


def test_a_transform_is_shared_only_on_request_and_between_equal_settings(world, caplog):
    def ica_runs(method, **options):
        caplog.clear()
        fingerprint = world.fit(method, ica_rounds=1, **options).fingerprint
        return "ICA had not settled" in caplog.text, fingerprint

    known = {}
    assert ica_runs("ica", transforms=known)[0]
    ran, fingerprint = ica_runs("ica+ggd-fv", transforms=known)
    assert not ran
    assert ica_runs("ica", seed=1, transforms=known)[0]
    assert ica_runs("ica+ggd-fv") == (True, fingerprint)
