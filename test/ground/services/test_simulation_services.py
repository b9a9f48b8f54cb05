"""The `simulation_interfaces` services, for cars, walkers and drones."""

import json

import numpy as np
import psutil
import pytest

from support.ros import make, ns, xyz
from support.system import CAR, DRONE, System, matrix, true_matrix, turned, yaw

UNSUPPORTED, NOT_FOUND, FAILED = 0, 2, 4
HOME = (400.0, 300.0)
ORIGIN = (430.0, -310.0, 20.0)
SENSORS = [
    {"type": "sensor.camera.depth", "id": "eye", "image_size_x": 16, "image_size_y": 12},
    {"type": "sensor.other.gnss", "id": "gnss"},
    {"type": "sensor.other.imu", "id": "imu"},
    {"type": "sensor.pseudo.odom", "id": "odometry"},
]
POINT = {"x": HOME[0], "y": HOME[1], "z": 0.3, "yaw": 25}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": POINT, "sensors": SENSORS}]
DOWN = {
    "X": 0,
    "Y": 0,
    "Z": 0.2,
    "Pitch": -90,
    "CaptureSettings": [{"ImageType": 1, "Width": 8, "Height": 8, "FOV_Degrees": 20}],
}
SETTINGS = {
    "ClockSpeed": 10,
    "Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"down": DOWN}}},
}


@pytest.fixture(
    scope="module", params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["together", "apart"]
)
def running(request):
    options = {"sandbox": {"ned_origin": ORIGIN}, "lockstep": True, "real_time_factor": 0}
    with System(rig=RIG, settings=SETTINGS, apart=request.param, **options) as system:
        system.run(1.0)
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.step()
    yield running
    running.ros.forget()


def code(system, service, fields=None):
    return system.ros.call(service, fields).result.result


def spawn(name, position, **fields):
    return {
        "name": name,
        "initial_pose.pose.position": position,
        "initial_pose.pose.orientation": turned(40),
        **fields,
    }


def test_features_and_states(system):
    def state():
        return system.ros.do("/get_simulation_state").state.state

    features = system.ros.call("/get_simulator_features").features
    assert {features.SPAWNING, features.STEP_SIMULATION_MULTIPLE} <= set(features.features)
    assert features.SIMULATION_RESET_TIME not in features.features
    assert code(system, "/reset_simulation", {"scope": 1}) == UNSUPPORTED
    assert code(system, "/set_simulation_state", {"state.state": 2}) == 101
    system.place("ego_vehicle", (450, 320, 0.1))
    system.ros.do("/set_simulation_state", {"state.state": 0})
    assert state() == 0 and xyz(system.state("ego_vehicle").pose.position)[:2] == pytest.approx(HOME)
    assert code(system, "/set_simulation_state", {"state.state": 2}) == 103
    system.ros.send("/carla/control", {"command": 0})
    system.ros.wait(lambda: state() == 1)


@pytest.mark.parametrize(
    "service, request_", [("/set_simulation_state", {"state.state": 2}), ("/reset_simulation", {})]
)
def test_a_pause_or_a_reset_ends_a_long_step(system, service, request_):
    start_ns, stepping = system.now_ns(), system.ros.begin("/step_simulation", {"steps": 10**6})
    system.ros.wait(lambda: system.now_ns() > start_ns)
    system.ros.do(service, request_)
    system.ros.wait(stepping.done)
    assert stepping.result().result.result == FAILED


def test_cars_and_walkers_are_spawned_listed_moved_and_deleted(system):
    ros = system.ros
    van = json.dumps({"type": "vehicle.mercedes.sprinter", "id": "van", "sensors": SENSORS[3:]})
    ros.do("/spawn_entity", spawn("", (420, 290, 0.2), resource_string=van))
    ros.do(
        "/spawn_entity",
        spawn("ann", (3, 4, 1), uri="walker.pedestrian.0002", **{"initial_pose.header.frame_id": "van"}),
    )
    renamed = ros.do(
        "/spawn_entity", spawn("van", (440, 290, 0.2), uri="vehicle.audi.tt", allow_renaming=True)
    )
    assert renamed.entity_name == "van_1"
    system.step(10)
    assert (np.linalg.inv(true_matrix(system.actor("van"))) @ true_matrix(system.actor("ann")))[
        :2, 3
    ] == pytest.approx((3, 4), abs=0.01)
    (odometry,) = system.capture(ros.listen("/carla/van/odometry"))
    assert matrix(odometry.pose.pose) == pytest.approx(matrix(system.state("van").pose), abs=1e-4)

    humans = [make("simulation_interfaces/msg/EntityCategory", {"category": 2})]
    assert ros.do("/get_entities", {"filters.filter": "^(van|Simple)"}).entities[:3] == [
        "SimpleFlight",
        "van",
        "van_1",
    ]
    assert ros.do("/get_entities", {"filters.categories": humans}).entities == ["ann"]
    ros.send("/carla/ann/walker_control_cmd", {"direction": (0.6, 0.8, 0), "speed": 1.5})
    system.step(12)
    assert xyz(system.state("ann").twist.linear) == pytest.approx((0.9, 1.2, 0), abs=0.05)

    system.place("van", (460, 250, 0), 90, velocity=(0, 6, 0))
    assert xyz(system.state("van").pose.position) == pytest.approx((460, 250, 0))
    system.step()
    assert true_matrix(system.actor("van"))[:2, 3] == pytest.approx((460, 250.3), abs=0.03)
    ros.do("/delete_entity", {"entity": "van"})
    assert code(system, "/get_entity_state", {"entity": "van"}) == NOT_FOUND
    ros.do("/reset_simulation", {"scope": 4})
    system.step()
    assert len(system.world.get_actors().filter("[vw]*")) == 1


def test_bad_requests_get_their_codes(system):
    there = (480, 300, 0.2)
    cases = [
        (spawn("ego_vehicle", there, uri="vehicle.audi.tt"), 101),
        (spawn("SimpleFlight", there, uri="airsim.drone"), 101),
        (spawn("all_robots", there, uri="airsim.drone"), 101),
        (spawn("no good", there, uri="vehicle.audi.tt"), 102),
        (spawn("a", there, uri="file:///robot.urdf"), 103),
        (spawn("a", there), 104),
        (spawn("a", there, resource_string="{"), 106),
        (spawn("a", there, uri="vehicle.no.such"), 107),
        (spawn("a", there, uri="vehicle.audi.tt", **{"initial_pose.header.frame_id": "moon"}), 109),
        (spawn("a", (*HOME, 0.2), uri="vehicle.audi.tt"), FAILED),
        (spawn("a", (np.nan, 0, 0), uri="vehicle.audi.tt"), FAILED),
    ]
    assert [code(system, "/spawn_entity", request) for request, _ in cases] == [c for _, c in cases]
    assert code(system, "/delete_entity", {"entity": "SimpleFlight"}) == UNSUPPORTED
    assert code(system, "/set_entity_state", {"entity": "nobody"}) == NOT_FOUND
    assert code(system, "/get_entities", {"filters.filter": "("}) == FAILED


def test_resets_leak_nothing_and_let_no_old_sample_through(system, request):
    ros, process = system.ros, psutil.Process(system.programs[0].process.pid)
    actors, topics = {actor.id for actor in system.world.get_actors()}, None
    heard = car, fixes, imus, drone, heights, drone_fixes = [
        ros.listen(topic)
        for topic in (
            f"{CAR}/odometry",
            f"{CAR}/gnss",
            f"{CAR}/imu",
            f"{DRONE}/odometry",
            f"{DRONE}/down/DepthPlanar",
            f"{DRONE}/gps/gps",
        )
    ]
    system.step(5)
    home_fix, _ = system.capture(fixes, heights)
    resets = 1000 if request.config.option.long and "together" in request.node.name else 50
    for episode in range(resets):
        if episode == 40:
            topics, usage = (
                ros.topics(),
                (process.memory_info().rss, process.num_threads(), process.num_fds()),
            )
        system.place("ego_vehicle", (500, 250, 0), 70, velocity=(3, 8, 0))
        system.place("SimpleFlight", (520, 260, 45), 70, velocity=(5, -2, 1))
        ros.do("/step_simulation")
        ros.do("/reset_simulation")
        reset_ns = ns(system.state("ego_vehicle"))
        ros.do("/step_simulation", {"steps": 8 if episode % 100 == 0 else 1})
        ros.wait(lambda t=reset_ns: all(m and ns(m[-1]) > t for m in (car, fixes, drone, heights)))
        new = [[message for message in messages if ns(message) > reset_ns] for messages in heard]
        for odometry, home, heading_deg in [(m, HOME, 25) for m in new[0]] + [
            (m, (430, 310), 0) for m in new[3]
        ]:
            pose = matrix(odometry.pose.pose)
            assert (*pose[:2, 3], np.degrees(yaw(pose))) == pytest.approx((*home, heading_deg), abs=0.2)
            assert np.linalg.norm(xyz(odometry.twist.twist.linear)) < 0.5
        assert all(fix.latitude == pytest.approx(home_fix.latitude, abs=1e-7) for fix in new[1])
        assert all(np.linalg.norm(xyz(imu.linear_acceleration)) < 12 for imu in new[2])
        assert all(
            np.frombuffer(image.data, np.float32).mean() == pytest.approx(20, abs=0.5) for image in new[4]
        )
        assert all(fix.altitude < 21 for fix in new[5])
        for messages in heard:
            messages.clear()
    assert {actor.id for actor in system.world.get_actors()} == actors and ros.topics() == topics
    assert process.memory_info().rss - usage[0] < 5e6
    assert (process.num_threads(), process.num_fds()) == usage[1:]
    system.step(60)
    assert xyz(system.state("SimpleFlight").pose.position) == pytest.approx((430, 310, 20), abs=0.15)


def test_a_drone_is_spawned_where_asked_and_flies(system):
    system.ros.do("/spawn_entity", spawn("scout", (410, 280, 12), uri="airsim.drone"))
    system.step(40)
    pose = matrix(system.state("scout").pose)
    assert (*pose[:3, 3], np.degrees(yaw(pose))) == pytest.approx((410, 280, 12, 40), abs=0.1)
    system.play()  # the next call needs a tick
    from_player_start = system.air("simGetObjectPose", "scout")["position"]
    assert list(from_player_start.values()) == pytest.approx((-20, 30, 8), abs=0.15)
    system.pause()
    (odometry,) = system.capture(system.ros.listen("/airsim_node/scout/odometry"))
    assert odometry.child_frame_id == "scout"
