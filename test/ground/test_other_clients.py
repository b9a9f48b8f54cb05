"""Sharing the simulator: others' ticks, vehicles, sensors and drones."""

import contextlib

import carla
import numpy as np
import pytest

from carla_air_ros.rpc import Connection
from support.ros import ns
from support.system import CAR, DRONE, System, matrix, true_matrix
from support.tree import Tree

EYE = {"type": "sensor.camera.depth", "id": "eye", "image_size_x": 32, "image_size_y": 24}
ODOMETRY = {"type": "sensor.pseudo.odom", "id": "odometry"}
CAMERA = {"X": 0.2, "Y": 0.1, "Z": -0.1, "CaptureSettings": [{"ImageType": 0, "FOV_Degrees": 80}]}
SETTINGS = {"Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"nose": CAMERA}}}}


@pytest.fixture(scope="module")
def empty_world():
    with System(rig="empty", start=False) as running:
        yield running


@pytest.fixture
def system(empty_world):
    """The module's one bridge without a rig. It plays during a test, and is paused in between."""
    if not empty_world.programs:
        empty_world.start()
    empty_world.play()
    yield empty_world
    if empty_world.programs:
        empty_world.pause()


def test_others_vehicles_and_sensors_get_topics_as_they_come_and_lose_them_as_they_go(system):
    ros, tree = system.ros, Tree(system.ros)
    system.pause()
    hero = system.spawn("vehicle.audi.tt", (400, 300, 0.1), 35, role_name="hero")
    roles = ("eye", "eye", "", "9 bad/name")
    eyes = [
        system.spawn(EYE["type"], (1, 0.4, 2), 20, hero, role_name=role, image_size_x=32) for role in roles
    ]
    system.spawn("vehicle.audi.a2", (420, 300, 0.1), role_name="autopilot")
    system.step(2)
    names = ["eye", f"eye_{eyes[1].id}", f"depth_{eyes[2].id}", "depth_9_bad_name"]
    for image in system.capture(*(ros.listen(f"/carla/hero/{name}/image") for name in names)):
        assert tree.in_map(f"{image.header.frame_id}_link", ns(image)) == pytest.approx(
            true_matrix(eyes[0]), abs=1e-3
        )
    ros.send("/carla/hero/vehicle_control_cmd", {"throttle": 0.5})
    system.step_until(lambda: hero.get_velocity().length() > 0.2)
    assert not any("autopilot/" in topic for topic in ros.topics())

    for actor in (*eyes, hero):
        actor.destroy()
    system.step(2)
    ros.forget()
    ros.wait(
        lambda: (
            [t for t in ros.topics() if t.startswith("/carla/hero")] == ["/carla/hero/vehicle_control_cmd"]
        )
    )


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_sensor_spawned_on_the_drone_has_its_name_though_airsim_came_late(is_paused):
    with System(rig=[{"type": "vehicle.audi.tt", "id": "mine"}], start=False) as system:
        ros, drone = system.ros, system.actor("airsim.drone")
        system.verbs = ("carla_node",)
        system.launch()
        ros.one("/clock")
        if is_paused:
            system.pause()
        system.verbs = ("airsim_node",)
        system.launch()
        ros.wait(lambda: "connected to AirSim" in system.log)
        # No number of steps is enough, since the two nodes discover each other by the wall clock.
        advance = system.step if is_paused else system.now_ns
        ros.wait(lambda: advance() and "SimpleFlight" in ros.do("/get_entities").entities)
        request = {"type": "sensor.other.gnss", "id": "fix", "attach_to": drone.id}
        assert ros.call("/carla/spawn_object", request).id > 0
        system.play()
        assert ros.one("/carla/SimpleFlight/fix").header.frame_id == "SimpleFlight/fix"


def test_spawn_sensors_only_waits_for_the_vehicle_and_leaves_it_alive():
    rig = [{"type": "vehicle.audi.tt", "id": "mine", "sensors": [EYE, ODOMETRY]}]
    with System(rig=rig, spawn_sensors_only=True, register_all_sensors=False) as system:
        car = system.spawn("vehicle.audi.tt", (400, 300, 0.1), role_name="mine")
        theirs = system.spawn("sensor.other.gnss", (0, 0, 1), parent=car, role_name="theirs")
        assert system.ros.one("/carla/mine/eye/image").width == 32
        assert system.ros.one("/carla/mine/odometry").pose.pose.position.y == pytest.approx(300)
        assert "/carla/mine/theirs" not in system.ros.topics()
        system.stop()
        system.world.wait_for_tick()
        system.world.wait_for_tick()
        left = {a.id for a in system.world.get_actors() if a.type_id.startswith(("sensor", "vehicle"))}
        assert left == {car.id, theirs.id}


def test_a_passive_bridge_follows_another_clients_ticks_and_changes_no_setting():
    rig = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "sensors": [EYE, ODOMETRY]}]
    with System(rig=rig, settings=SETTINGS, passive=True, start=False) as system:
        ros, world, truth = system.ros, system.world, {}
        step_s = float(np.float32(0.08))  # as a double, it would make two frames a tick
        world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=step_s))
        drone = system.actor("airsim.drone")
        system.launch()
        ros.wait(lambda: "connected to CARLA" in system.log and "connected to AirSim" in system.log)
        clock = ros.listen("/clock")

        def tick():
            world.tick()
            truth[system.now_ns()] = true_matrix(drone)
            return ros.wait(lambda: not clock or ns(clock[-1]) == system.now_ns())

        ros.wait(lambda: tick() and "NED origin is at" in system.log and len(clock) > 0)
        tick()
        del clock[:-1]  # before the first message, the ticks did not wait, so the bridge may skip some
        tree = Tree(ros)
        heard = [ros.listen(topic) for topic in (f"{CAR}/eye/image", f"{DRONE}/odometry")]

        def fly_until(condition):
            ros.wait(lambda: ros.send(f"{DRONE}/cmd_vel", {"linear": (2, 1, 3)}) or (tick() and condition()))

        # An image's tick is found by its pose, which cannot tell ticks apart while the drone is slow.
        fly_until(lambda: heard[1] and heard[1][-1].twist.twist.linear.z > 2)
        heard.append(ros.listen(f"{DRONE}/nose/Scene"))
        fly_until(lambda: min(map(len, heard)) > 15)
        assert np.diff([ns(message) for message in clock]) == pytest.approx(80_000_000, abs=5)
        assert {ns(message) for messages in heard for message in messages} <= set(truth)
        for odometry in heard[1]:
            assert matrix(odometry.pose.pose) == pytest.approx(truth[ns(odometry)], abs=1e-4)
        for image in heard[2][3:]:
            mount = np.linalg.inv(truth[ns(image)]) @ tree.of(image)
            assert mount[:3, 3] == pytest.approx((0.2, -0.1, 0.1), abs=0.006)
        assert ros.call("/set_simulation_state", {"state.state": 2}).result.result == 0  # unsupported
        system.stop()
        assert (world.get_settings().synchronous_mode, world.get_settings().fixed_delta_seconds) == (
            True,
            step_s,
        )


def test_without_synchronous_mode_the_server_ticks_and_the_autopilot_drives():
    with System(synchronous_mode=False, traffic_vehicles=1) as system:
        assert not system.world.get_settings().synchronous_mode
        clock, status = system.ros.listen("/clock"), system.ros.one("/carla/status")
        cloud, odometry = system.ros.one(f"{CAR}/lidar"), system.ros.one(f"{DRONE}/odometry")
        system.ros.wait(lambda: system.actor("traffic_1").get_velocity().length() > 1)
        assert {ns(cloud), ns(odometry)} <= {ns(message) for message in clock}
        assert not status.synchronous_mode


def test_a_script_that_sets_the_timing_or_ticks_is_named_and_told_of_passive(system):
    world = system.world

    def warning(words):
        lines = system.ros.wait(lambda: [line for line in system.log.splitlines() if words in line])
        system.ros.wait(lambda: world.get_settings().fixed_delta_seconds == 0.05)
        system.run(0.2)
        assert world.get_settings().synchronous_mode
        return lines[0]

    # On a plain connection: the module would go on to tick, and CARLA-Air would then wait for it.
    with contextlib.closing(Connection("127.0.0.1", system.sandbox.carla_port, 30.0)) as script:
        own = script.call("get_episode_settings", [False])[0][1]
        script.call("set_episode_settings", [False], [True, own[1], [True, 0.125], *own[3:]])
        assert "passive:=true" in warning("changed the time step from 0.05 s to 0.125 s")
        if hasattr(carla.VehicleControl, "timestamp"):
            return  # CARLA-Air itself keeps the mode on, and ticks only when all its clients ask
        script.call("set_episode_settings", [False], [False, own[1], [False], *own[3:]])
        assert "passive:=true" in warning("another client has switched synchronous mode off")
        system.ros.wait(lambda: "ticked unasked" in system.log or not script.call("tick_cue", [False]))
        assert "passive:=true" in warning("another client has ticked")


@pytest.mark.long
def test_each_tick_can_wait_for_the_egos_command():
    with System(synchronous_mode_wait_for_vehicle_control_command=True, real_time_factor=0) as system:
        status = system.ros.listen(f"{CAR}/vehicle_status")
        for percent in range(1, 21):
            system.ros.send(f"{CAR}/vehicle_control_cmd", {"throttle": percent / 100})
            system.ros.wait(lambda p=percent: status and round(100 * status[-1].control.throttle) == p)
        assert (
            len([s for s in status if 0.015 < s.control.throttle < 0.195]) <= 20
        )  # one tick for each, or so


def test_the_ground_clamp_is_reported_and_does_not_shift_the_origin():
    with System(
        rig="empty", sandbox={"options": ["--ground-clamp"], "ned_origin": (23.5, -17.25, 24.5)}
    ) as system:
        tree, health = Tree(system.ros), system.ros.listen("/diagnostics")
        crown = max(
            system.world.get_level_bbs(carla.CityObjectLabel.Vegetation),
            key=lambda b: b.location.z - b.extent.z,
        )
        under = (crown.location.x + 0.7 * crown.extent.x, -crown.location.y, 0.8)
        system.place("SimpleFlight", under)
        warning = system.ros.wait(
            lambda: [s for m in health for s in m.status if "have parted" in s.message]
        )[0]
        assert warning.level == b"\x01" and float(warning.values[0].value) > 0.5
        system.stop()
        system.start()  # calibrates while the drone is on the tree
        assert "(23.500, 17.250, 24.500)" in system.log
        assert tree.in_map("SimpleFlight/odom_ned", 0)[:3, 3] == pytest.approx((23.5, 17.25, 24.5), abs=1e-3)


def test_another_clients_car_is_braked_when_the_bridge_that_drove_it_leaves(system):
    hero = system.spawn("vehicle.audi.tt", (400, 300, 0.1), role_name="hero")
    system.run(1.0, lambda: system.ros.send("/carla/hero/cmd_vel", {"linear.x": 5}))
    (second,) = system.launch()
    system.programs.remove(second)
    assert second.process.wait(30) == 2 and "another bridge owns the world" in second.log
    system.ros.send("/carla/hero/vehicle_control_cmd", {"throttle": 0.5})
    system.ros.wait(lambda: hero.get_control().throttle == 0.5)
    system.stop()
    system.ros.wait(lambda: hero.get_velocity().length() == 0)
