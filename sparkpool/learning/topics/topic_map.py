"""The map of the topics' report: where some texts lie in a plane, and which labels have room there."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import east_asian_width

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

COLOURS = [
    *("#2f74d0", "#e6762e", "#2a9d5c", "#d23f45", "#8b5cc7", "#12a5b5"),
    *("#d95fae", "#9a9a1e", "#8c5a3c", "#253e8a", "#e0ac10", "#66717f"),
]
_MIN_POINTS, _MAX_POINTS, _POINTS_PER_TOPIC = 1500, 3000, 20
# For each kind of window, the map's size in pixels where it is smallest. The page's styles agree with these.
_WINDOWS = {"wide": (950, 712), "medium": (620, 465), "narrow": (330, 400)}
_FEW_TOPICS = 30
_LETTER_WIDTH, _LABEL_PADDING, _LABEL_HEIGHT = 6.8, 10, 18  # in pixels
_LONGEST_LABEL = 36  # in letters


@dataclass(frozen=True)
class MappedTopic:
    number: int  # from 1
    colour: str
    points: list[tuple[int, float, float]]  # each text's row, and its place across and down, in percent
    place: tuple[float, float]  # of the label
    labels: dict[str, str]  # for each window, the number with as much of the name as has room, or nothing


def draw_map(features: np.ndarray, topics: np.ndarray, names: Sequence[str]) -> list[MappedTopic]:
    """The rows of `features` are in random order, and `topics` has the number of each one's topic."""
    topics = topics[: np.clip(_POINTS_PER_TOPIC * len(names), _MIN_POINTS, _MAX_POINTS)]
    places = _in_a_plane(features[: len(topics)])
    members = [np.flatnonzero(topics == number) for number in range(len(names))]
    centres = np.array([_densest(places[rows]) if len(rows) else [np.nan] * 2 for rows in members])
    labels = {window: _labels(names, centres, size) for window, size in _WINDOWS.items()}
    return [
        MappedTopic(
            number + 1,
            colour,
            [(row, places[row, 0], places[row, 1]) for row in members[number].tolist()],
            tuple(centres[number].tolist()),
            {window: own[number] for window, own in labels.items()},
        )
        for number, colour in enumerate(_colours(np.nan_to_num(centres)))
    ]


def _in_a_plane(features: np.ndarray) -> np.ndarray:
    """t-SNE, scaled to leave a margin. One thread gives the same picture on any number of cores."""
    with threadpool_limits(1):
        reduced = PCA(min(50, *features.shape), random_state=0).fit_transform(features)
        perplexity = min(25, len(features) / 4)
        places = TSNE(perplexity=perplexity, max_iter=500, angle=0.8, random_state=0).fit_transform(reduced)
    spans = np.maximum(np.ptp(places, axis=0), 1e-9)
    return (4 + 92 * (places - places.min(axis=0)) / spans).astype(np.float64).round(1)


def _densest(places: np.ndarray) -> np.ndarray:
    """A topic may lie in two patches, and their mean would then be in neither."""
    return places[np.median(cdist(places, places), axis=1).argmin()]


def _colours(centres: np.ndarray) -> list[str]:
    """Each topic in turn takes the colour whose nearest use is furthest away."""
    nearest_use, chosen = np.full((len(COLOURS), len(centres)), np.inf), []
    for number, distances in enumerate(cdist(centres, centres)):
        chosen.append(colour := int(nearest_use[:, number].argmax()))
        nearest_use[colour] = np.minimum(nearest_use[colour], distances)
    return [COLOURS[colour] for colour in chosen]


def _labels(names: Sequence[str], centres: np.ndarray, size: tuple[int, int]) -> list[str]:
    """Labels grow a word at a time, the largest topic's first, as long as they cover no other."""
    across, down = (centres * size / 100).T
    labels, widths = [""] * len(names), np.zeros(len(names))
    # Each of a few topics should have a label. The bare numbers of many would leave no room for any word.
    for count in (0, 1, 2, 3) if len(names) <= _FEW_TOPICS else (1, 0, 2, 3):
        for number in np.flatnonzero(~np.isnan(across)).tolist():
            label = f"{number + 1} {', '.join(names[number].split(', ')[:count])}".strip()
            letters = sum(2 if east_asian_width(character) in "WF" else 1 for character in label)
            width = _LABEL_PADDING + _LETTER_WIDTH * letters
            # The page shifts a label by its share of the way across, so that it never leaves the map.
            lefts, left = across * (1 - widths / size[0]), across[number] * (1 - width / size[0])
            is_level = (widths > 0) & (np.abs(down - down[number]) < _LABEL_HEIGHT)
            covered = is_level & (lefts < left + width) & (left < lefts + widths)
            covered[number] = False
            if widths[number] < width and letters <= _LONGEST_LABEL and not covered.any():
                labels[number], widths[number] = label, width
    return labels
