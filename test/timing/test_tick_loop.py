"""The order of the tick loop's calls, with a ground side and an aerial side that only record them."""

import pytest

from carla_air_ros.errors import ConfigError
from carla_air_ros.link.protocol import FleetInfo, TickMode
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.timing.loop import GroundSide, TickLoop
from support.link import TICK, linked

FLEET = FleetInfo(True, ("Drone1",), "Drone1")
FREE = [("tick",), ("aerial tick", TICK, TickMode.FREE)]
STEPPED = [("prepare", 0.02), ("tick",), ("aerial tick", TICK, TickMode.STEPPED)]


class RecordingGround(GroundSide):
    """After each tick, and each idle turn, it queues the next job of a script. The end closes the loop."""

    def __init__(self, link):
        self._link, self.script, self.makes_ticks, self.awaited = link, [], True, []

    def _advance(self):
        self._link.work_queue.post(self.script.pop(0) if self.script else self._link.work_queue.close)

    def before_tick(self, is_awaited):
        self.awaited.append(is_awaited)

    def tick(self):
        self._link.calls.append(("tick",))
        self._advance()
        return TICK if self.makes_ticks else None

    def idle(self):
        self._advance()


@pytest.fixture
def link():
    with linked(apart=False) as made:
        made.aerial_end = made.start_aerial()
        made.aerial_end.announce(FLEET)
        made.ground = RecordingGround(made)
        yield made


def make_loop(link, **parameters):
    parameters = GroundParameters(**{"fixed_delta_seconds": 0.02, "real_time_factor": 0.0, **parameters})
    return TickLoop(link.ground, link.work_queue, link.ground_end, parameters)


def nothing():
    pass


def test_free_drones_are_prepared_only_when_they_ask_for_it(link):
    link.ground.script = [lambda: setattr(link.aerial, "needs_prepare", True), nothing]
    make_loop(link).run()
    assert link.calls == [("hold", False), *FREE, *FREE, ("prepare", None), *FREE]


def test_lockstep_steps_the_drones_before_each_tick_and_releases_them_at_the_end(link):
    link.ground.script = [nothing]
    make_loop(link, lockstep=True).run()
    assert link.calls == [*STEPPED, *STEPPED, ("hold", False)]


@pytest.mark.parametrize(
    "factor, lockstep, is_awaited", [(50, False, False), (0, False, True), (50, True, True)]
)
def test_samples_are_awaited_unless_the_loop_keeps_pace_with_free_drones(link, factor, lockstep, is_awaited):
    make_loop(link, real_time_factor=factor, lockstep=lockstep).run()
    assert link.ground.awaited == [is_awaited]


def test_a_paused_world_makes_exactly_the_steps_asked_for_and_then_plays_on(link):
    loop = make_loop(link)
    loop.pause()
    steps = [loop.step(2), loop.step(0), loop.step(1)]
    link.ground.script = [nothing] * 3 + [loop.play, nothing]
    loop.run()
    assert [step.result(0) for step in steps] == [None] * 3
    assert link.calls[:11] == [("hold", True), *STEPPED * 3, ("hold", False)]
    assert link.calls[11:13] == FREE


def test_pausing_twice_holds_the_drones_once(link):
    loop = make_loop(link)
    loop.pause()
    loop.pause()
    assert link.calls == [("hold", True)]


def test_a_new_connection_to_airsim_is_told_of_the_pause(link):
    loop = make_loop(link)
    loop.pause()
    link.ground.script = [
        lambda: [link.aerial_end.announce(fleet) for fleet in (FleetInfo(), FLEET)],
        nothing,
    ]
    loop.run()
    assert link.calls == [("hold", True), ("hold", True), ("hold", False)]


@pytest.mark.parametrize("action, cause", [("play", "set to play"), ("pause", "paused before")])
def test_steps_that_are_cut_short_fail_with_the_cause(link, action, cause):
    loop = make_loop(link)
    loop.pause()
    step = loop.step(5)
    link.ground.script = [nothing, getattr(loop, action)]
    loop.run()
    assert cause in str(step.exception(0)) and link.calls.count(STEPPED[-1]) == 2


def test_a_step_fails_when_carla_makes_no_tick(link):
    loop, link.ground.makes_ticks = make_loop(link), False
    loop.pause()
    step = loop.step(3)
    loop.run()
    assert "made no tick" in str(step.exception(0)) and link.calls.count(("tick",)) == 1


def test_drones_that_cannot_be_stepped_refuse_steps_and_lockstep(link):
    link.aerial_end.announce(FLEET._replace(step_refusal="PX4 flies it"))
    with pytest.raises(ConfigError, match="PX4 flies it. Use lockstep:=false"):
        make_loop(link, lockstep=True).run()
    loop = make_loop(link)
    loop.pause()
    step = loop.step(1)
    loop.run()
    assert str(step.exception(0)) == "PX4 flies it" and ("tick",) not in link.calls
