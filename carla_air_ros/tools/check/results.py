"""The results of the checks, their report, and how many bad samples make a failure."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

PASS, FAIL, SKIP = "PASS", "FAIL", "SKIP"
MOST_FAILURES_SHOWN = 5
# Collisions and teleports spoil some samples of a healthy run. A wrong sign or frame spoils most.
BAD_SHARE, BAD_SHARE_OF_WINDOW, LEAST_IN_WINDOW, LEAST_SAMPLES = 1 / 3, 0.8, 5, 3


class Result(NamedTuple):
    """One line of the report: a check's outcome, its explanation and, for a failure, the remedy."""

    outcome: str
    check: str
    text: str
    remedy: str = ""


class ErrorCounter:
    """Counts the errors that exceed their tolerances, one window at a time."""

    def __init__(self) -> None:
        self.count = self.bad = 0
        self.error = 0.0  # the median of the worst window
        self._has_bad_window = False

    def add(self, errors: np.ndarray, tolerances: np.ndarray | float) -> None:
        if len(errors):
            bad = int(np.sum(~(errors <= tolerances)))  # NaN is bad too
            self.count, self.bad = self.count + len(errors), self.bad + bad
            self._has_bad_window |= len(errors) >= LEAST_IN_WINDOW and bad >= BAD_SHARE_OF_WINDOW * len(
                errors
            )
            self.error = max(self.error, float(np.median(np.where(np.isnan(errors), np.inf, errors))))

    @property
    def is_enough(self) -> bool:
        return self.count >= LEAST_SAMPLES

    @property
    def has_failed(self) -> bool:
        return self.is_enough and (self._has_bad_window or self.bad > BAD_SHARE * self.count)


def listed(names: Iterable[str], most: int = 3) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if ordered[most:] else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def results_per_topic(
    check: str, counters: Mapping[str, ErrorCounter], unit: str, remedy: str, missing: str
) -> list[Result]:
    """The results of a check that is measured on each topic. `missing` says what a skipped topic needs."""
    failures = [
        Result(FAIL, check, f"{topic} is off by {t.error:.3g} {unit} ({t.bad} of {t.count} samples)", remedy)
        for topic, t in sorted(counters.items())
        if t.has_failed
    ]
    examined = [counter for counter in counters.values() if counter.is_enough]
    if not examined:
        return [Result(SKIP, check, f"needs {missing}")]
    text = f"{counted(len(examined), 'topic')}, off by {max(t.error for t in examined):.2g} {unit}"
    results = failures or [Result(PASS, check, text)]
    if left := [topic for topic, counter in counters.items() if not counter.is_enough]:
        results.append(Result(SKIP, check, f"{listed(left)}: needs {missing}"))
    return results


def report(results: list[Result]) -> str:
    lines = []
    for check in dict.fromkeys(result.check for result in results):
        failures = [v for v in results if (v.check, v.outcome) == (check, FAIL)]
        shown = failures[:MOST_FAILURES_SHOWN]
        for result, following in zip(shown, [*shown[1:], None], strict=False):
            lines.append(f"{FAIL}  {check:<12} {result.text}")
            if following is None or following.remedy != result.remedy:
                lines.append(f"{'':19}Remedy: {result.remedy}")
        if len(failures) > len(shown):
            lines.append(f"{'':19}({len(failures) - len(shown)} more of this kind)")
        lines += [
            f"{v.outcome}  {check:<12} {v.text}" for v in results if v.check == check and v.outcome != FAIL
        ]
    passed, failed, skipped = (sum(v.outcome == outcome for v in results) for outcome in (PASS, FAIL, SKIP))
    return "\n".join([*lines, f"{passed} passed, {failed} failed, {skipped} skipped"])
