"""What a fact comes to, and how many samples make a failure."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

PASS, FAIL, SKIP = "PASS", "FAIL", "SKIP"
MOST_FAILURES_SHOWN = 5
# Collisions and teleports spoil some samples of a healthy run. A wrong sign or frame spoils most.
BAD_SHARE, BAD_SHARE_OF_STRETCH, LEAST_IN_STRETCH, LEAST_SAMPLES = 1 / 3, 0.8, 5, 3


class Verdict(NamedTuple):
    """`advice` is a failure's remedy."""

    outcome: str
    fact: str
    text: str
    advice: str = ""


class Tally:
    """Errors against their tolerances, a stretch at a time."""

    def __init__(self) -> None:
        self.count = self.bad = 0
        self.error = 0.0  # the median of the worst stretch
        self._has_bad_stretch = False

    def add(self, errors: np.ndarray, tolerances: np.ndarray | float) -> None:
        if len(errors):
            bad = int(np.sum(~(errors <= tolerances)))  # NaN is bad too
            self.count, self.bad = self.count + len(errors), self.bad + bad
            self._has_bad_stretch |= len(errors) >= LEAST_IN_STRETCH and bad >= BAD_SHARE_OF_STRETCH * len(
                errors
            )
            self.error = max(self.error, float(np.median(np.where(np.isnan(errors), np.inf, errors))))

    @property
    def is_enough(self) -> bool:
        return self.count >= LEAST_SAMPLES

    @property
    def has_failed(self) -> bool:
        return self.is_enough and (self._has_bad_stretch or self.bad > BAD_SHARE * self.count)


def listed(names: Iterable[str], most: int = 3) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if ordered[most:] else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def judge(fact: str, tallies: Mapping[str, Tally], unit: str, remedy: str, missing: str) -> list[Verdict]:
    """Of a fact that is measured on each topic. `missing` says what a topic needs to be examined."""
    failures = [
        Verdict(FAIL, fact, f"{topic} is off by {t.error:.3g} {unit} ({t.bad} of {t.count} samples)", remedy)
        for topic, t in sorted(tallies.items())
        if t.has_failed
    ]
    examined = [tally for tally in tallies.values() if tally.is_enough]
    if not examined:
        return [Verdict(SKIP, fact, f"needs {missing}")]
    text = f"{counted(len(examined), 'topic')}, off by {max(t.error for t in examined):.2g} {unit}"
    verdicts = failures or [Verdict(PASS, fact, text)]
    if left := [topic for topic, tally in tallies.items() if not tally.is_enough]:
        verdicts.append(Verdict(SKIP, fact, f"{listed(left)}: needs {missing}"))
    return verdicts


def report(verdicts: list[Verdict]) -> str:
    lines = []
    for fact in dict.fromkeys(verdict.fact for verdict in verdicts):
        failures = [v for v in verdicts if (v.fact, v.outcome) == (fact, FAIL)]
        shown = failures[:MOST_FAILURES_SHOWN]
        for verdict, following in zip(shown, [*shown[1:], None], strict=False):
            lines.append(f"{FAIL}  {fact:<12} {verdict.text}")
            if following is None or following.advice != verdict.advice:
                lines.append(f"{'':19}Remedy: {verdict.advice}")
        if len(failures) > len(shown):
            lines.append(f"{'':19}({len(failures) - len(shown)} more of this kind)")
        lines += [
            f"{v.outcome}  {fact:<12} {v.text}" for v in verdicts if v.fact == fact and v.outcome != FAIL
        ]
    passed, failed, skipped = (sum(v.outcome == outcome for v in verdicts) for outcome in (PASS, FAIL, SKIP))
    return "\n".join([*lines, f"{passed} passed, {failed} failed, {skipped} skipped"])
