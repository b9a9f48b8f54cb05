"""What a probe is, and how its figures are judged. Measuring needs a simulator; this does not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Figures = dict[str, float]
Limits = tuple[float, float]
PASS, FAIL, SKIP = "pass", "fail", "skip"
REPORT_IT = "Please attach the report to a bug report."


class Skip(Exception):
    """Raised by a probe when this world does not allow its measurement."""


class Result(NamedTuple):
    """The outcome of one probe."""

    name: str
    status: str
    claim: str
    measured: str
    advice: str = ""


def at_most(high: float) -> Limits:
    return (-math.inf, high)


def at_least(low: float) -> Limits:
    return (low, math.inf)


def near(value: float, slack: float = 0.0) -> Limits:
    return (value - slack, value + slack)


def _wanted(low: float, high: float) -> str:
    if low == high:
        return f"{low:g}"
    if math.isinf(low) or math.isinf(high):
        return f"at most {high:g}" if math.isinf(low) else f"at least {low:g}"
    return f"{low:g} to {high:g}"


class Probe(NamedTuple):
    """One assumption about the simulator, and the measurement that tests it.

    A figure without limits is only reported. `advice` says what a failure affects, and what to do.
    """

    name: str
    claim: str
    advice: str
    limits: dict[str, Limits]
    measure: Callable[[Any], Figures]

    def judge(self, figures: Figures) -> Result:
        figures = {**dict.fromkeys(self.limits, math.nan), **figures}
        off = {
            key: limits for key, limits in self.limits.items() if not limits[0] <= figures[key] <= limits[1]
        }
        measured = ", ".join(
            f"{key} {round(value, 4) + 0:.5g}" + (f" (should be {_wanted(*off[key])})" if key in off else "")
            for key, value in figures.items()
        )
        return self.failed(measured) if off else Result(self.name, PASS, self.claim, measured)

    def failed(self, measured: str) -> Result:
        return Result(self.name, FAIL, self.claim, measured, self.advice)

    def skipped(self, reason: str) -> Result:
        return Result(self.name, SKIP, self.claim, reason)


def probe(claim: str, advice: str, **limits: Limits) -> Callable[[Callable[[Any], Figures]], Probe]:
    """Make a probe of a function that measures. It takes the function's name."""
    return lambda measure: Probe(measure.__name__, claim, advice, limits, measure)
