"""`CarlaAir/FollowCar-v0` as a user makes it. The truth is what CARLA's own client sees."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import carla
import numpy as np
import psutil
import pytest

from carla_air_ros.client import connect
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tasks.policies import Policy
from support.system import System, true_matrix, yaw

gymnasium = pytest.importorskip("gymnasium")
ID = "carla_air_ros.tasks:CarlaAir/FollowCar-v0"
TRAFFIC = 6
VECTOR = f"""
import json, sys, gymnasium
envs = gymnasium.make_vec({ID!r}, 2, vectorization_mode="async", traffic=0)
first, _ = envs.reset(seed=[4, 4])
for _ in range(30):
    last, *_ = envs.step([[0.25, 0, 0], [0, -0.5, 0]])
moved = (last["drone"] - first["drone"])[:, :2].tolist()
print(json.dumps([envs.get_attr("domain_id"), moved, last["car"][:, :5].tolist()]), flush=True)
sys.stdin.read()
"""


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def follower(observation):
    relative = observation["relative"]
    return (observation["car"][3:6] + 1.5 * relative[:3] + 0.5 * relative[3:]) / (12, 12, 3)


def run(env, policy, seed, steps):
    """The return, and the last step's observation, `terminated` and `info`."""
    observation, total = env.reset(seed=seed)[0], 0.0
    for _ in range(steps):
        observation, reward, terminated, _, info = env.step(policy(observation))
        total += reward
        if terminated:
            break
    return total, observation, terminated, info


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """An environment on a simulator that already runs, which must be as it was afterwards."""
    settings = tmp_path_factory.mktemp("follow_car") / "settings.json"
    settings.write_text(json.dumps({"SimMode": "Multirotor", "ClockSpeed": 100}))
    with Sandbox(settings=settings) as sandbox:
        client = carla.Client("127.0.0.1", sandbox.carla_port, 1)
        client.set_timeout(30.0)
        world, others = client.get_world(), set(psutil.Process().children(recursive=True))
        address = ("127.0.0.1", sandbox.carla_port, sandbox.airsim_port)
        with gymnasium.make(ID, simulator=address, traffic=TRAFFIC) as env:
            env.reset(seed=0)
            yield env, world
            started = set(psutil.Process().children(recursive=True)) - others
        until(lambda: not any(map(is_alive, started)))
        world.wait_for_tick()
        world.wait_for_tick()
        assert started and not world.get_actors().filter("vehicle.*")
        del client, world


@pytest.fixture
def env(running):
    return running[0]


def test_gymnasiums_own_check_passes(env):
    from gymnasium.utils.env_checker import check_env

    check_env(env.unwrapped)
    assert env.spec.nondeterministic


def test_stable_baselines_own_check_passes(env):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env, warn=False)


def test_a_pickled_copy_has_the_options_but_not_the_processes(env):
    copy = pickle.loads(pickle.dumps(env.unwrapped))
    assert copy.traffic == TRAFFIC and copy.observation_space == env.observation_space
    with pytest.raises(gymnasium.error.ResetNeeded):
        copy.step((0, 0, 0))


def test_the_shipped_policy_is_the_one_on_its_card_and_follows_the_car(env):
    policy = Policy("follow-car")
    card = json.loads(policy.path.with_suffix(".json").read_text())
    assert card["sha256"] == hashlib.sha256(policy.path.read_bytes()).hexdigest()
    assert card["trained_on"] == "the sandbox only" and "train follow-car --sandbox" in card["command"]
    start = env.reset(seed=1)[0]
    total, observation, _, info = run(env, policy, 1, 120)
    assert np.linalg.norm(observation["car"][:2] - start["car"][:2]) > 15  # so there was something to follow
    assert info["tracking_error_m"] < 2 and total > 0.7 * 120


def test_a_seed_gives_the_same_start_whatever_came_before(env):
    first = env.reset(seed=5)[0]
    other = run(env, lambda _: (1, -0.5, 0.3), 6, 25)[1]
    again = env.reset(seed=5)[0]
    for key in first:
        assert again[key] == pytest.approx(first[key], abs=0.05), key
    assert np.abs(first["relative"]).max() < 0.05 and np.abs(other["car"] - first["car"]).max() > 5


def test_the_observation_is_what_carla_sees_and_the_action_is_a_velocity_in_map(running):
    env, world = running
    _, observation, _, info = run(env, lambda _: (0.25, -0.125, 0.25), 2, 80)
    vehicles = list(world.get_actors().filter("vehicle.*"))
    (car,) = (vehicle for vehicle in vehicles if vehicle.attributes["role_name"] == "ego_vehicle")
    (drone,) = world.get_actors().filter("airsim.drone")
    until(lambda: true_matrix(drone)[:3, 3] == pytest.approx(observation["drone"][:3], abs=1e-3))

    def planar(actor):
        place, velocity = actor.get_location(), actor.get_velocity()
        return np.array([place.x, -place.y, velocity.x, -velocity.y])

    pose = true_matrix(car)
    heading = np.array([np.cos(yaw(pose)), np.sin(yaw(pose))])
    assert observation["drone"][3:6] == pytest.approx((3, -1.5, 0.75), abs=0.1)
    assert observation["car"][[0, 1, 3, 4, 6, 7]] == pytest.approx((*planar(car), *heading), abs=1e-3)
    to_viewpoint = pose[:3, 3] + (*(-5 * heading), 12) - true_matrix(drone)[:3, 3]
    assert observation["relative"][:3] == pytest.approx(to_viewpoint, abs=1e-3)
    assert info["tracking_error_m"] == pytest.approx(np.hypot(*to_viewpoint[:2]), abs=1e-3)
    assert info["altitude_error_m"] == pytest.approx(-to_viewpoint[2], abs=1e-3)

    rows = sorted((planar(v) - planar(car) for v in vehicles if v is not car), key=lambda r: np.hypot(*r[:2]))
    near = np.array([(1, *row) for row in rows if np.hypot(*row[:2]) <= 50])
    assert len(rows) == TRAFFIC > len(near) > 0
    assert observation["traffic"][: len(near)] == pytest.approx(near, abs=1e-3)
    assert not observation["traffic"][len(near) :].any()


@pytest.mark.long
def test_a_follower_earns_far_more_than_a_random_policy(env):
    env.action_space.seed(0)
    followed, observation, _, _ = run(env, follower, 1, 100)
    assert np.hypot(*observation["car"][3:5]) > 3  # so there was something to follow
    assert followed > 2 * run(env, lambda _: env.action_space.sample(), 1, 100)[0]


def test_a_crash_or_losing_the_car_ends_the_episode(env):
    total, observation, terminated, info = run(env, lambda _: (0, 0, -1), 3, 120)
    assert terminated and info["collided"] and observation["drone"][2] < 3 and total < 0
    _, observation, terminated, info = run(env, lambda _: (1, 1, 1), 3, 120)
    assert terminated and info["lost"] and not info["collided"]
    assert 40 < np.linalg.norm(observation["relative"][:3]) < 42


def test_attached_to_a_bridge_its_camera_shows_the_car_and_goes_with_it():
    rig = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]
    with System(rig, {"ClockSpeed": 100}, lockstep=True) as system:
        world = system.world
        with gymnasium.make(ID, domain_id=system.domain_id, camera=(96, 64)) as guest:
            observation = guest.reset(seed=2)[0]
            assert observation in guest.observation_space and system.actor("sensor.camera.rgb")
            with connect(domain_id=system.domain_id) as other:
                assert other.other_holder.startswith("follow_car (pid")
            paint = np.array(system.actor().attributes["color"].split(","), float)
            seen = observation["camera"][34, 48].astype(float)
            assert seen / seen.sum() == pytest.approx(paint / paint.sum(), abs=0.05)
        until(lambda: not world.get_actors().filter("sensor.camera.rgb"))


def test_a_bad_action_is_refused_and_the_episode_goes_on(env):
    env.reset(seed=0)
    for action in ((0, np.nan, 0), (1, 1)):
        with pytest.raises(ValueError, match=r"finite numbers of shape \(3,\)"):
            env.step(action)
    assert env.step((0, 0, 0))[1] > 0.9


def test_a_lost_bridge_is_an_error_and_the_next_reset_starts_another(env):
    env.reset(seed=0)
    (bridge,) = (p for p in psutil.Process().children(recursive=True) if p.cmdline()[3:4] == ["bridge"])
    bridge.terminate()
    until(lambda: not is_alive(bridge))
    with pytest.raises(BridgeError, match="the bridge ended"):
        env.step((0, 0, 0))
    assert run(env, follower, 0, 3)[0] > 2.5


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"traffic": -1}, "traffic must be a whole number"),
        ({"camera": 64}, "width, height"),
        ({"simulator": "localhost:2000"}, "CARLA's port"),
        ({"domain_id": 3, "traffic": 4}, "leave out traffic"),
        ({"map": "no.xodr"}, "cannot read .*no.xodr"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ConfigError, match=cause):
        gymnasium.make(ID, **options).reset()


def test_vector_environments_are_apart_and_leave_nothing_when_their_parent_is_killed(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", VECTOR], env=environment, cwd=root, **pipes) as parent:
        try:
            domain_ids, moved, cars = json.loads(parent.stdout.readline())
            started = psutil.Process(parent.pid).children(recursive=True)
            assert sum("sandbox" in process.cmdline() for process in started) == 2
        finally:
            parent.kill()
    until(lambda: not any(map(is_alive, started)))
    assert len(set(domain_ids)) == 2
    assert moved[0][0] > 1.5 and moved[1][1] < -2 and abs(moved[0][1]) + abs(moved[1][0]) < 0.05
    # However long each Traffic Manager took to start.
    assert cars[0] == pytest.approx(cars[1], abs=0.01) and np.hypot(*cars[0][3:]) > 1
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] in ([], ["claims.lock"])


def test_the_other_tasks_import_without_gymnasium():
    script = "import sys; sys.modules['gymnasium'] = None; import carla_air_ros.tasks.landing.guidance"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])


def test_a_subclass_that_wraps_reset_and_step_may_have_other_spaces_and_an_open_file(tmp_path):
    from carla_air_ros.tasks.follow_car.environment import FollowCar

    class UpOrDown(FollowCar):
        def __init__(self, log):
            super().__init__(traffic=0)
            self.log, self.action_space = log, gymnasium.spaces.Discrete(2)
            self.observation_space = self.observation_space["relative"]

        def step(self, action):
            observation, *rest = super().step([0, 0, 2 * action - 1])
            return observation["relative"], *rest

    with (tmp_path / "log").open("w") as log, UpOrDown(log) as env:
        env.reset(seed=0)
        for _ in range(20):
            relative = env.step(1)[0]
    assert relative[2] < -0.5
