"""COCO's compressed run-length masks: runs down the columns, starting with zeros, as printable text."""

import itertools
from typing import Any

import numpy as np

_FIRST_CHARACTER, _MORE, _SIGN, _DIGIT = 48, 0x20, 0x10, 0x1F


def encode(patch: np.ndarray, left: int, top: int, height: int, width: int) -> dict[str, Any]:
    """The mask of an image, which is empty apart from a patch of booleans."""
    columns, rows = np.nonzero(np.diff(patch.T.astype(np.int8), prepend=0, append=0))
    edges, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    edges = edges[(times == 1) & (edges < height * width)]  # a run may go on in the next column
    runs = np.diff(edges, prepend=0, append=height * width)
    runs[3:] = runs[3:] - runs[1:-2]
    text = bytearray()
    for value in runs.tolist():  # in signed digits of five bits, the lowest first
        has_more = True
        while has_more:
            digit, value = value & _DIGIT, value >> 5
            has_more = value != (-1 if digit & _SIGN else 0)
            text.append(_FIRST_CHARACTER + digit + _MORE * has_more)
    return {"size": [height, width], "counts": text.decode()}


def decode(mask: dict[str, Any]) -> np.ndarray:
    runs: list[int] = []
    value = shift = 0
    for code in (character - _FIRST_CHARACTER for character in mask["counts"].encode()):
        value, shift = value | (code & _DIGIT) << shift, shift + 5
        if not code & _MORE:
            runs.append(value - (1 << shift if code & _SIGN else 0) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    is_set = list(itertools.islice(itertools.cycle((False, True)), len(runs)))
    return np.repeat(is_set, runs).reshape(mask["size"][::-1]).T
