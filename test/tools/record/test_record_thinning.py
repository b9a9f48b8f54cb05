"""What `--every` keeps of rows that are made here. A tick lasts 0.1 s, and tick 100 has the stamp 0."""

import pytest

from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.streams import OBJECTS, Stream, Timing
from carla_air_ros.tools.record.thinning import Thinner, best_start

STEP_NS = 10**8


def stream(name, timing=Timing.PROMPT, period_s=0.0, kind="Imu"):
    return Stream(f"carla/{name}", f"sensor_msgs/msg/{kind}", f"sensors/{name}", timing, period_s)


def thinned(every, arrivals, ticks=range(100, 113), gaps=()):
    """`arrivals` are a stream, a sample's tick and the tick at which it comes. Gives the written rows."""
    thinner, rows = Thinner(every, list({arrival[0] for arrival in arrivals}), 0.1, set()), []
    for tick in ticks:
        samples = [Sample(s, own, (own - 100) * STEP_NS, b"") for s, own, at in arrivals if at == tick]
        rows.append(thinner.thin(Row(tick, (tick - 100) * STEP_NS, samples)))
    return [*rows, thinner.last_row(rows[-1].stamp_ns, list(gaps))]


def stored(rows, of):
    """The tick under which each sample is stored, and the tick that its stamp tells."""
    samples = (sample for row in rows for sample in row.samples if sample.stream is of)
    return [(sample.tick_id, 100 + sample.stamp_ns // STEP_NS) for sample in samples]


def test_a_sample_that_is_missing_at_a_kept_tick_is_not_replaced_by_an_older_one():
    camera, gps = stream("camera"), stream("gps", Timing.LATE)
    arrivals = [(camera, n, n) for n in range(100, 113) if n != 108] + [
        (gps, n, n + 3) for n in range(100, 110)
    ]
    rows = thinned(4, arrivals)
    assert [row.tick_id for row in rows if row.tick_id] == [100, 104, 108, 112]
    assert stored(rows, camera) == [(100, 100), (104, 104), (112, 112)]
    assert stored(rows, gps) == [(100, 100), (104, 104), (108, 108)]


def test_only_kept_ticks_are_gaps():
    gaps = [Gap("a", 101, 103), Gap("b", 103, 109), Gap("c", 112, 112)]
    assert thinned(4, [], gaps=gaps)[-1].gaps == [Gap("b", 104, 108), Gap("c", 112, 112)]


@pytest.mark.parametrize("timing", [Timing.EVENT, Timing.COMMAND, Timing.FAST])
def test_what_happens_in_a_skipped_or_lost_tick_is_stored_with_the_next_kept_one(timing):
    source = stream("source", timing)
    arrivals = [(source, *ticks) for ticks in ((101, 101), (103, 105), (106, 106), (112, 112))]
    rows = thinned(4, arrivals, [n for n in range(100, 113) if n != 108])
    assert stored(rows, source) == [(104, 101), (104, 103), (112, 106), (112, 112)]


def test_latched_data_of_a_skipped_tick_holds_from_the_next_kept_one():
    lights = stream("lights", Timing.STATE)
    assert stored(thinned(4, [(lights, 105, 105)]), lights) == [(108, 108)]


def test_a_slow_sensor_that_never_meets_a_kept_tick_gives_its_newest_sample_and_that_ticks_objects():
    lidar = stream("lidar", period_s=0.2, kind="PointCloud2")
    objects = Stream(OBJECTS, "derived_object_msgs/msg/ObjectArray", OBJECTS, Timing.PROMPT)
    sweeps = [(lidar, n, n + 1) for n in range(101, 112, 2)]
    rows = thinned(4, [*sweeps, *((objects, n, n) for n in range(100, 113))])
    assert stored(rows, lidar) == [(104, 103), (108, 107), (112, 111)]
    assert [sample.tick_id for row in rows for sample in row.context] == [103, 107, 111]
    assert [tick for tick, _ in stored(rows, objects)] == [100, 104, 108, 112]


def test_a_late_sweep_of_the_kept_tick_itself_wins_over_the_one_before():
    lidar = stream("lidar", period_s=0.2, kind="PointCloud2")
    rows = thinned(4, [(lidar, n, n + 1) for n in range(100, 111, 2)])
    assert stored(rows, lidar) == [(100, 100), (104, 104), (108, 108), (112, 110)]


def test_the_first_kept_tick_meets_the_lidars_before_the_cameras():
    lidar, other = (stream(name, period_s=0.2, kind="PointCloud2") for name in ("lidar", "other"))
    camera, rare = stream("camera", period_s=0.4, kind="Image"), stream("rare", period_s=0.3, kind="Image")
    assert best_start(2, 0.1, {}) == best_start(2, 0.1, {lidar: 0.2, rare: 0.1}) == (0, [])
    assert best_start(2, 0.1, {lidar: 0.3, camera: 0.2}) == (1, [camera])
    assert best_start(4, 0.1, {lidar: 0.3, other: 0.1, camera: 0.1}) == (3, [])
