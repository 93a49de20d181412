"""Predicting as the operation of a job."""

from functools import partial

from sparkpool.errors import SparkpoolError
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.job import Operation, OperationOptions


def predicting_operation(predictor: Predictor, options: OperationOptions) -> Operation:
    if options != OperationOptions(pair_text=options.pair_text, top=options.top, explain=options.explain):
        raise SparkpoolError(
            "--bits, --pair-features and --similarities are for features. Leave them out with a predictor."
        )
    predictor.check_pairs(bool(options.pair_text), "--pair-text")
    predictor.answering(options.top)  # Refuses a --top that this predictor cannot give.
    identity = {"fingerprint": predictor.fingerprint, "classes": predictor.classes}
    return Operation(
        "predictions",
        "Predicting",
        predictor.encoders[0],
        partial(predictor.computation, top=options.top, explain=options.explain),
        {"predictor": identity, "top": options.top, "explain": options.explain or None},
        options.pair_text,
        predictor.input_options.given_columns,
        finds_unfamiliar=bool(predictor.manifest.get("familiarity")),
    )
