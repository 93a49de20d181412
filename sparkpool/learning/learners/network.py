"""A network with one hidden layer and a softmax, trained by Adam.

With a projection it is the pair model of the SIF paper: rows are [u, v], both halves go through one
learned linear map, and the hidden layer sees [u' * v', |u' - v'|].
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from sparkpool.compiled import compiled

Weights = dict[str, np.ndarray]  # float32: hidden, hidden_bias, output, output_bias, and perhaps projection

_INPUT_SIZE = 0.3  # the root mean square that the input is scaled to
_BATCH = 64
_FEWEST_BATCHES = 64  # so that an epoch on few rows still makes headway


@dataclass(frozen=True)
class NetworkShape:
    hidden: int
    projection: int = 0
    rate: float = 1e-3
    decay: float = 0.0


def _forward(weights: Weights, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The projected halves, the hidden layer's input, its output, and the probabilities."""
    halves = inputs = rows
    if "projection" in weights:
        halves = (rows.reshape(-1, rows.shape[1] // 2) @ weights["projection"]).reshape(len(rows), 2, -1)
        inputs = np.hstack([halves[:, 0] * halves[:, 1], np.abs(halves[:, 0] - halves[:, 1])])
    hidden = inputs @ weights["hidden"] + weights["hidden_bias"]
    hidden = expit(hidden) if "projection" in weights else np.maximum(hidden, 0)
    return halves, inputs, hidden, softmax(hidden @ weights["output"] + weights["output_bias"], axis=1)


def probabilities(weights: Weights, rows: np.ndarray) -> np.ndarray:
    blocks = [_forward(weights, rows[at : at + 1024])[-1] for at in range(0, len(rows), 1024)]
    return np.concatenate([np.empty((0, len(weights["output_bias"])), np.float32), *blocks])


def gradients(weights: Weights, rows: np.ndarray, targets: np.ndarray) -> Weights:
    """Of the mean cross-entropy. A row of `targets` is a distribution times that row's weight."""
    halves, inputs, hidden, predicted = _forward(weights, rows)
    at_output = (predicted * targets.sum(axis=1, keepdims=True) - targets) / len(rows)
    slope = hidden * (1 - hidden) if "projection" in weights else hidden > 0
    at_hidden = at_output @ weights["output"].T * slope
    found = {
        "output": hidden.T @ at_output,
        "output_bias": at_output.sum(axis=0),
        "hidden": inputs.T @ at_hidden,
        "hidden_bias": at_hidden.sum(axis=0),
    }
    if "projection" in weights:
        u, v = halves[:, 0], halves[:, 1]
        at_product, at_distance = np.hsplit(at_hidden @ weights["hidden"].T, 2)
        at_gap = at_distance * np.sign(u - v)
        at_halves = np.hstack([at_product * v + at_gap, at_product * u - at_gap])
        found["projection"] = rows.reshape(2 * len(rows), -1).T @ at_halves.reshape(2 * len(rows), -1)
    return found


@compiled
def _adam_step(
    weights: np.ndarray, gradient: np.ndarray, state: np.ndarray, rate: float, keep: float, blend: float
) -> None:
    """`state` holds running means: of the gradient, of its square, and of the weights."""
    single = np.float32
    for i in range(len(weights)):
        # The tiny addend keeps the means of an idle weight from turning denormal, which is slow.
        slope = gradient[i] + single(1e-15)
        state[0, i] += single(0.1) * (slope - state[0, i])
        state[1, i] += single(0.001) * (slope * slope - state[1, i])
        step = single(rate) * state[0, i] / (np.sqrt(state[1, i]) + single(1e-8))
        weights[i] = single(keep) * weights[i] - step
        state[2, i] += single(blend) * (weights[i] - state[2, i])


def _initial(width: int, outputs: int, training: NetworkShape, random: np.random.Generator) -> Weights:
    shapes = {
        "hidden": (2 * training.projection or width, training.hidden),
        "output": (training.hidden, outputs),
    }
    if training.projection:
        shapes["projection"] = (width // 2, training.projection)
    weights = {name: random.normal(0, np.sqrt(2 / sum(shape)), shape) for name, shape in shapes.items()}
    weights |= {"hidden_bias": np.zeros(training.hidden), "output_bias": np.zeros(outputs)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def train_network(rows: np.ndarray, targets: np.ndarray, training: NetworkShape) -> Iterator[Weights]:
    """The weights after each epoch, without end: their running mean, which varies far less than they do."""
    random, targets = np.random.default_rng(0), targets.astype(np.float32)
    # Adam's steps have a fixed size, so the input gets one too; it is folded into the first layer.
    scale = np.float32(_INPUT_SIZE * np.sqrt(rows.size) / (np.linalg.norm(rows) or 1))
    weights = _initial(rows.shape[1], targets.shape[1], training, random)
    states = {name: np.zeros((3, array.size), np.float32) for name, array in weights.items()}
    batches, step = min(max(len(rows) // _BATCH, _FEWEST_BATCHES), len(rows)), 0
    keep = 1 - training.rate * training.decay
    while True:
        for chosen in np.array_split(random.permutation(len(rows)), batches):
            step += 1
            rate = training.rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            blend = 1 / min(1 + (step - 1) / 4, 2 * batches)
            for name, gradient in gradients(weights, rows[chosen] * scale, targets[chosen]).items():
                _adam_step(weights[name].ravel(), gradient.ravel(), states[name], rate, keep, blend)
        averaged = {name: states[name][2].reshape(array.shape).copy() for name, array in weights.items()}
        averaged["projection" if training.projection else "hidden"] *= scale
        yield averaged


def spread_targets(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(rows, levels): each value shared between the two nearest of the evenly spaced `levels`."""
    return np.maximum(1 - np.abs(values[:, None] - levels) / (levels[1] - levels[0]), 0)
