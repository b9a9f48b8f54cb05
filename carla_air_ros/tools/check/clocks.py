"""The checks of time: the clock, the skew between air and ground, and the topics' rates."""

import collections
import math
from dataclasses import dataclass

import numpy as np

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.results import FAIL, PASS, SKIP, Result, counted, listed
from carla_air_ros.tools.check.window import WindowView

STAMP_TOLERANCE_S = 5.0
SKEW_SPAN_S, SKEW_TOLERANCE, LEAST_SKEW_SPANS = 0.25, 0.1, 3
GAP_PERIODS, MOST_SILENT_SHARE, LEAST_SILENCE_S, LEAST_INTERVALS = 2.5, 0.25, 1.0, 3
STEADY = {topics.ODOMETRY, topics.IMU, topics.FIX, topics.MAGNETIC_FIELD, topics.SCAN, topics.CLOUD}


def spans(times_s: np.ndarray, length_s: float) -> list[slice]:
    """Runs of at least this length. Each begins with the sample that ends the one before."""
    result, first = [], 0
    while len(times_s) and (last := int(np.searchsorted(times_s, times_s[first] + length_s - 1e-6))) < len(
        times_s
    ):
        if last <= first:  # stamps too large to add to
            break
        result.append(slice(first, last + 1))
        first = last
    return result


class ClockCheck:
    """Checks that /clock advances, never runs backwards, and is near each topic's stamps."""

    def __init__(self) -> None:
        self._ticks, self._advanced_s, self._last_s = 0, 0.0, math.nan
        self._jumps, self._first_jump = 0, ""
        self._offsets_s: dict[str, float] = {}

    def examine(self, view: WindowView) -> None:
        times_s = np.array([self._last_s, *view.window.clock_s])
        steps_s = np.diff(times_s)
        self._ticks, self._last_s = self._ticks + len(steps_s), times_s[-1]
        self._advanced_s += steps_s[steps_s > 0].sum()
        for index in np.flatnonzero(steps_s < 0):
            self._jumps += 1
            self._first_jump = (
                self._first_jump or f"from {times_s[index]:.3f} s to {times_s[index + 1]:.3f} s"
            )
        for topic, series in view.window.series.items():
            leads_s = [row[0] - row[1] for row in series.rows if not math.isnan(row[1])]
            # The least, since a slow reader gets some messages late.
            lead_s = min(leads_s, key=abs, default=0.0)
            is_recent = len(view.clock_s) and view.clock_s[0] <= series.rows[-1][0] <= view.clock_s[-1]
            if abs(lead_s) > STAMP_TOLERANCE_S and not is_recent:
                self._offsets_s[topic] = lead_s

    def results(self) -> list[Result]:
        if not self._ticks:
            return [
                Result(FAIL, "clock", "there is no /clock", "Run the ground node. A bag must include /clock.")
            ]
        faults = []
        if self._jumps:
            remedy = "Run one publisher of /clock. After a restart or a map load, begin a new bag."
            faults.append((f"ran backwards {counted(self._jumps, 'time')}, first {self._first_jump}", remedy))
        if not self._advanced_s:
            remedy = "Let the simulation play. With passive:=true, another client must tick."
            faults.append((f"stands still at {self._last_s:.3f} s", remedy))
        for topic, lead_s in sorted(self._offsets_s.items()):
            text = f"the stamps of {topic} are {lead_s:+.1f} s from the clock"
            faults.append((text, "Set use_sim_time:=true on the node that publishes this topic."))
        text = f"rose by {self._advanced_s:.1f} s in {self._ticks} ticks, and the stamps follow it"
        return [Result(FAIL, "clock", *fault) for fault in faults] or [Result(PASS, "clock", text)]


class SkewCheck:
    """Checks that the drones' time runs as fast as /clock.

    It uses the median rate, so that a stall of the machine is not taken for a wrong speed.
    """

    def __init__(self) -> None:
        self._percents: collections.Counter[int] = collections.Counter()
        self._drift_s = self._span_s = 0.0

    def examine(self, view: WindowView) -> None:
        for series in view.of_type(topics.TIME_REFERENCE).values():
            table = series.table
            table = table[table[:, 0] <= view.slowed_after_s]
            for span in spans(table[:, 0], SKEW_SPAN_S):
                ground_s, air_s = table[span][-1] - table[span][0]
                self._percents[round(np.clip(100 * air_s / ground_s, 0, 10_000))] += 1
                self._drift_s, self._span_s = self._drift_s + air_s - ground_s, self._span_s + ground_s

    def results(self) -> list[Result]:
        if self._percents.total() < LEAST_SKEW_SPANS:
            return [Result(SKIP, "skew", "needs a second of the aerial node's time_reference")]
        percents, counts = np.array(sorted(self._percents.items())).T
        rate = percents[np.searchsorted(counts.cumsum(), counts.sum() / 2)] / 100
        text = f"the drones' time runs at {rate:.2f} times the clock's"
        text += f", and drifted {self._drift_s:+.3f} s in {self._span_s:.1f} s"
        if abs(rate - 1) <= SKEW_TOLERANCE:
            return [Result(PASS, "skew", text)]
        remedy = (
            "While the bridge runs, the status 'airsim_node: clock' in /diagnostics names the cause and its "
            "remedy."
        )
        return [Result(FAIL, "skew", text, remedy)]


@dataclass
class _TopicTiming:
    """One topic's period, gaps and out-of-order stamps so far."""

    frame: str
    last_s: float = math.nan
    period_s: float = math.nan
    intervals: int = 0
    disordered: int = 0
    span_s: float = 0.0
    silent_s: float = 0.0
    stopped_s: float = 0.0
    silent_when_slowed_s: float = 0.0


class RateCheck:
    """Checks that stamps increase, and that no steady topic falls silent.

    Nothing says what rate a topic should have, so each is held to its own usual period.
    """

    def __init__(self) -> None:
        self._timings: dict[str, _TopicTiming] = {}
        self._steady: set[str] = set()

    def examine(self, view: WindowView) -> None:
        tick_s = np.quantile(np.diff(view.clock_s), 0.9) if len(view.clock_s) > 1 else 0.0
        for topic, series in view.window.series.items():
            timing = self._timings.setdefault(topic, _TopicTiming(series.child_frame or series.frame))
            steps_s = np.diff([math.nan if view.is_first else timing.last_s, *series.stamps_s])
            timing.last_s, timing.disordered = (
                series.rows[-1][0],
                timing.disordered + int(np.sum(steps_s <= 0)),
            )
            is_slowed = series.stamps_s[steps_s > 0] > view.slowed_after_s
            is_events = series.type_name == topics.CLOUD and not any(
                field.name == "z" for cloud in view.messages(topic)[:1] for field in cloud.fields
            )
            if series.type_name in STEADY and not is_events and len(steps_s := steps_s[steps_s > 0]):
                self._steady.add(topic)
                timing.period_s = float(
                    np.median(np.diff(view.around[topic].table[:, 0], append=np.inf)[:-1])
                )
                is_gap = steps_s > GAP_PERIODS * max(timing.period_s, tick_s)
                timing.silent_s += np.sum(steps_s[is_gap & ~is_slowed] - timing.period_s)
                timing.silent_when_slowed_s += np.sum(steps_s[is_gap & is_slowed] - timing.period_s)
                timing.intervals, timing.span_s = (
                    timing.intervals + len(steps_s),
                    timing.span_s + steps_s.sum(),
                )
        # A vehicle that is destroyed takes its frame with it. A topic that stops under a live frame is lost.
        now_s = np.array(view.window.clock_s[::10])
        now_s = now_s[now_s <= view.slowed_after_s]
        for timing in (self._timings[topic] for topic in self._steady):
            late_s = now_s[now_s > timing.last_s + max(LEAST_SILENCE_S, GAP_PERIODS * timing.period_s)]
            timing.stopped_s = timing.stopped_s if len(late_s) or not len(now_s) else 0.0
            if len(late_s) and any(
                not view.tree.histories[f].is_fixed for f in view.tree.chain(timing.frame)[:-1]
            ):
                alive_s = late_s[np.isfinite(view.tree.poses(timing.frame, late_s)[:, 0, 0])]
                timing.stopped_s = max(timing.stopped_s, alive_s.max(initial=timing.last_s) - timing.last_s)

    def results(self) -> list[Result]:
        results, rates_hz, brief, doubts = [], [], [], []
        for topic, timing in sorted(self._timings.items()):
            if timing.disordered:
                text = f"{topic} repeated a stamp or went back {counted(timing.disordered, 'time')}"
                results.append(Result(FAIL, "rates", text, "Let only one node publish this topic."))
            if timing.intervals < LEAST_INTERVALS:
                brief += [topic] if topic in self._steady else []
                continue
            rates_hz.append(timing.intervals / timing.span_s)
            silent_s, span_s = timing.silent_s + timing.stopped_s, timing.span_s + timing.stopped_s
            if silent_s > max(LEAST_SILENCE_S, MOST_SILENT_SHARE * span_s):
                text = f"{topic} runs at {1 / timing.period_s:.3g} Hz, but was silent for {silent_s:.1f} s"
                remedy = "Look for the cause in /diagnostics. If that shows no drops, subscribe reliably."
                results.append(Result(FAIL, "rates", f"{text} of {span_s:.1f} s", remedy))
            elif timing.silent_when_slowed_s > LEAST_SILENCE_S:
                text = (
                    f"{topic} was silent for {timing.silent_when_slowed_s:.1f} s while check read the "
                    "cameras and lidars, which itself loads the computer. Check a bag to judge this topic"
                )
                doubts.append(Result(SKIP, "rates", text))
        if not results and not rates_hz:
            return [Result(SKIP, "rates", "needs a few messages of odometry, an IMU, a GNSS or a lidar")]
        if not results:
            text = counted(len(rates_hz), "steady topic")
            text += f", from {min(rates_hz):.3g} to {max(rates_hz):.3g} Hz"
            results.append(Result(PASS, "rates", text))
        return (
            results + doubts + [Result(SKIP, "rates", f"{listed(brief)}: needs more messages")] * bool(brief)
        )
