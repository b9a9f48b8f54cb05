"""The facts of time: the clock, the skew between air and ground, and the topics' rates."""

import collections
import math
from dataclasses import dataclass

import numpy as np

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.verdicts import FAIL, PASS, SKIP, Verdict, counted, listed
from carla_air_ros.tools.check.window import View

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


class Clock:
    def __init__(self) -> None:
        self._ticks, self._advanced_s, self._last_s = 0, 0.0, math.nan
        self._jumps, self._first_jump = 0, ""
        self._strays_s: dict[str, float] = {}

    def examine(self, view: View) -> None:
        times_s = np.array([self._last_s, *view.stretch.clock_s])
        steps_s = np.diff(times_s)
        self._ticks, self._last_s = self._ticks + len(steps_s), times_s[-1]
        self._advanced_s += steps_s[steps_s > 0].sum()
        for index in np.flatnonzero(steps_s < 0):
            self._jumps += 1
            self._first_jump = (
                self._first_jump or f"from {times_s[index]:.3f} s to {times_s[index + 1]:.3f} s"
            )
        for topic, series in view.stretch.series.items():
            leads_s = [row[0] - row[1] for row in series.rows if not math.isnan(row[1])]
            # The least, since a slow reader gets some messages late.
            lead_s = min(leads_s, key=abs, default=0.0)
            is_recent = len(view.clock_s) and view.clock_s[0] <= series.rows[-1][0] <= view.clock_s[-1]
            if abs(lead_s) > STAMP_TOLERANCE_S and not is_recent:
                self._strays_s[topic] = lead_s

    def verdicts(self) -> list[Verdict]:
        if not self._ticks:
            return [Verdict(FAIL, "clock", "there is no /clock", "Run the ground node, and record /clock.")]
        faults = []
        if self._jumps:
            remedy = "Run one publisher of /clock. After a restart or a map load, begin a new bag."
            faults.append((f"ran backwards {counted(self._jumps, 'time')}, first {self._first_jump}", remedy))
        if not self._advanced_s:
            remedy = "Let the simulation play. With passive:=true, another client must tick."
            faults.append((f"stands still at {self._last_s:.3f} s", remedy))
        for topic, lead_s in sorted(self._strays_s.items()):
            text = f"the stamps of {topic} are {lead_s:+.1f} s from the clock"
            faults.append((text, "Set use_sim_time on the node that publishes it."))
        text = f"rose by {self._advanced_s:.1f} s in {self._ticks} ticks, and the stamps follow it"
        return [Verdict(FAIL, "clock", *fault) for fault in faults] or [Verdict(PASS, "clock", text)]


class Skew:
    """By the usual rate, so that a stall of the machine is not taken for a wrong speed."""

    def __init__(self) -> None:
        self._percents: collections.Counter[int] = collections.Counter()
        self._drift_s = self._span_s = 0.0

    def examine(self, view: View) -> None:
        for series in view.of_type(topics.TIME_REFERENCE).values():
            table = series.table
            table = table[table[:, 0] <= view.burdened_after_s]
            for span in spans(table[:, 0], SKEW_SPAN_S):
                ground_s, air_s = table[span][-1] - table[span][0]
                self._percents[round(np.clip(100 * air_s / ground_s, 0, 10_000))] += 1
                self._drift_s, self._span_s = self._drift_s + air_s - ground_s, self._span_s + ground_s

    def verdicts(self) -> list[Verdict]:
        if self._percents.total() < LEAST_SKEW_SPANS:
            return [Verdict(SKIP, "skew", "needs a second of the aerial node's time_reference")]
        percents, counts = np.array(sorted(self._percents.items())).T
        rate = percents[np.searchsorted(counts.cumsum(), counts.sum() / 2)] / 100
        text = f"the drones' time runs at {rate:.2f} times the clock's"
        text += f", and drifted {self._drift_s:+.3f} s in {self._span_s:.1f} s"
        if abs(rate - 1) <= SKEW_TOLERANCE:
            return [Verdict(PASS, "skew", text)]
        remedy = (
            "Use lockstep:=true, or keep real time: a lighter rig, and ClockSpeed and real_time_factor at 1."
        )
        return [Verdict(FAIL, "skew", text, remedy)]


@dataclass
class _Flow:
    frame: str
    last_s: float = math.nan
    period_s: float = math.nan
    intervals: int = 0
    disordered: int = 0
    span_s: float = 0.0
    silent_s: float = 0.0
    stopped_s: float = 0.0


class Rates:
    """Nothing says what rate a topic should have, so each is held to its own usual period."""

    def __init__(self) -> None:
        self._flows: dict[str, _Flow] = {}
        self._steady: set[str] = set()

    def examine(self, view: View) -> None:
        tick_s = np.quantile(np.diff(view.clock_s), 0.9) if len(view.clock_s) > 1 else 0.0
        for topic, series in view.stretch.series.items():
            flow = self._flows.setdefault(topic, _Flow(series.child_frame or series.frame))
            steps_s = np.diff([math.nan if view.is_first else flow.last_s, *series.stamps_s])
            flow.last_s, flow.disordered = series.rows[-1][0], flow.disordered + int(np.sum(steps_s <= 0))
            is_events = series.type_name == topics.CLOUD and not any(
                field.name == "z" for cloud in view.messages(topic)[:1] for field in cloud.fields
            )
            if series.type_name in STEADY and not is_events and len(steps_s := steps_s[steps_s > 0]):
                self._steady.add(topic)
                flow.period_s = float(np.median(np.diff(view.around[topic].table[:, 0], append=np.inf)[:-1]))
                is_gap = steps_s > GAP_PERIODS * max(flow.period_s, tick_s)
                flow.silent_s += np.sum(steps_s[is_gap] - flow.period_s)
                flow.intervals, flow.span_s = flow.intervals + len(steps_s), flow.span_s + steps_s.sum()
        # A vehicle that is destroyed takes its frame with it. A topic that stops under a live frame is lost.
        now_s = np.array(view.stretch.clock_s[::10])
        now_s = now_s[now_s <= view.burdened_after_s]
        for flow in (self._flows[topic] for topic in self._steady):
            late_s = now_s[now_s > flow.last_s + max(LEAST_SILENCE_S, GAP_PERIODS * flow.period_s)]
            flow.stopped_s = flow.stopped_s if len(late_s) or not len(now_s) else 0.0
            if len(late_s) and any(
                not view.tree.tracks[f].is_fixed for f in view.tree.chain(flow.frame)[:-1]
            ):
                alive_s = late_s[np.isfinite(view.tree.poses(flow.frame, late_s)[:, 0, 0])]
                flow.stopped_s = max(flow.stopped_s, alive_s.max(initial=flow.last_s) - flow.last_s)

    def verdicts(self) -> list[Verdict]:
        verdicts, rates_hz, brief = [], [], []
        for topic, flow in sorted(self._flows.items()):
            if flow.disordered:
                text = f"{topic} repeated a stamp or went back {counted(flow.disordered, 'time')}"
                verdicts.append(Verdict(FAIL, "rates", text, "Run one publisher of it, and one bridge."))
            if flow.intervals < LEAST_INTERVALS:
                brief += [topic] if topic in self._steady else []
                continue
            rates_hz.append(flow.intervals / flow.span_s)
            silent_s, span_s = flow.silent_s + flow.stopped_s, flow.span_s + flow.stopped_s
            if silent_s > max(LEAST_SILENCE_S, MOST_SILENT_SHARE * span_s):
                text = f"{topic} runs at {1 / flow.period_s:.3g} Hz, but was silent for {silent_s:.1f} s"
                remedy = "Look for drops in /diagnostics. Read it reliably, or lower the load."
                verdicts.append(Verdict(FAIL, "rates", f"{text} of {span_s:.1f} s", remedy))
        if not verdicts and not rates_hz:
            return [Verdict(SKIP, "rates", "needs a few messages of odometry, an IMU, a GNSS or a lidar")]
        if not verdicts:
            text = counted(len(rates_hz), "steady topic")
            text += f", from {min(rates_hz):.3g} to {max(rates_hz):.3g} Hz"
            verdicts.append(Verdict(PASS, "rates", text))
        return verdicts + [Verdict(SKIP, "rates", f"{listed(brief)}: needs more messages")] * bool(brief)
