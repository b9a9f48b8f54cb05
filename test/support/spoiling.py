"""The ways in which a test spoils a reply. Each gives a reply that a sound AirSim never sends."""

import math

ERROR, LOST = "error", "lost"
ERROR_TEXT = "the test has spoilt this reply"
_HOUR_NS = 3600 * 10**9
_TIME_KEYS = ("timestamp", "time_stamp")
_ARRAY_KEYS = ("image_data_uint8", "image_data_float", "point_cloud", "matrix")
_MANY = 20  # of a longer list, only a few items are looked at


def _is_number(_, value):
    return type(value) is float


def _is_time(key, value):
    return key in _TIME_KEYS


def _is_array(key, value):
    return key in _ARRAY_KEYS and len(value) > 1


def _is_filled_map(_, value):
    return isinstance(value, dict) and bool(value)


def _of_another_type(value, rng):
    others = ["text", 7, 2.5, True, b"\x00\xff", [[], {}], {"key": 1}, {3: 4}]
    numbers = (int, float)
    same = numbers if type(value) in numbers else (type(value),)
    return rng.choice([other for other in others if type(other) not in same])


def _without_a_key(value, rng):
    missing = rng.choice(list(value))
    return {key: item for key, item in value.items() if key != missing}


# For each way, the parts of a reply to which it applies, and what it makes of such a part.
_CHANGES = {
    "nil": (lambda _, value: value is not None, lambda *_: None),
    "wrong type": (lambda *_: True, _of_another_type),
    "missing key": (_is_filled_map, _without_a_key),
    "empty map": (_is_filled_map, lambda *_: {}),
    "nan": (_is_number, lambda *_: math.nan),
    "infinity": (_is_number, lambda _, rng: rng.choice([math.inf, -math.inf])),
    "absurd number": (_is_number, lambda _, rng: rng.choice([1e30, -1e30, 1e12, 2**63])),
    "zero quaternion": (
        lambda _, value: isinstance(value, dict) and "w_val" in value,
        lambda value, _: dict.fromkeys(value, 0.0),
    ),
    "impossible time": (_is_time, lambda _, rng: rng.choice([-1, 2**64 - 1, 0.5])),
    "past time": (_is_time, lambda ns, rng: max(ns - rng.choice([1, 24, 10**6]) * _HOUR_NS, 1)),
    "future time": (_is_time, lambda ns, rng: min(ns + rng.choice([1, 24, 10**6]) * _HOUR_NS, 2**64 - 1)),
    "empty array": (_is_array, lambda value, _: value[:0]),
    "short array": (_is_array, lambda value, _: value[:-1]),
    "wrong size": (lambda key, _: key in ("width", "height"), lambda px, rng: rng.choice([0, -1, px + 1])),
}
WAYS = (ERROR, LOST, *_CHANGES)


def _parts(value, path=()):
    """The path of each part of a reply, and that part. The whole reply is the first."""
    yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(item, (*path, key))
    elif isinstance(value, list):
        for index in range(len(value)) if len(value) <= _MANY else (0, len(value) // 2, len(value) - 1):
            yield from _parts(value[index], (*path, index))


def places(way, result):
    """The paths of the parts of a result that can be spoilt in this way."""
    if way in (ERROR, LOST):
        return [()]
    return [path for path, part in _parts(result) if _CHANGES[way][0](path[-1] if path else None, part)]


def spoilt(way, result, path, rng):
    """A copy of the result, in which the part at `path` is spoilt."""
    if not path:
        return _CHANGES[way][1](result, rng)
    copy = result.copy()
    copy[path[0]] = spoilt(way, result[path[0]], path[1:], rng)
    return copy
