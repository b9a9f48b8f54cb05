"""Starting, refusing and leaving."""

import json
import signal
import socket
import subprocess
import sys

import carla
import pytest

from carla_air_ros.sandbox import Sandbox
from support.domains import new_domain
from support.ros import Ros
from support.system import CAR, DRONE, Program, System


def car(*sensors, **keys):
    return {"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": list(sensors), **keys}


@pytest.mark.parametrize(
    "number, paused, options",
    [
        (signal.SIGINT, False, {}),
        (signal.SIGINT, True, {"apart": True}),
        (signal.SIGTERM, False, {"lockstep": True, "max_substep_delta_time": 0.004}),
    ],
)
def test_a_signal_leaves_the_world_as_found_and_running(number, paused, options):
    with System(start=False, traffic_vehicles=3, traffic_walkers=2, weather="WetSunset", **options) as system:
        system.spawn("vehicle.audi.tt", (400, 300, 0.5), role_name="theirs")
        system.actor("theirs")
        found = system.fingerprint()
        system.start()
        assert len(system.world.get_actors()) == len(found[0]) + 13 + 5
        assert system.world.get_weather() == carla.WeatherParameters.WetSunset
        if "max_substep_delta_time" in options:
            settings = system.world.get_settings()
            assert (settings.max_substep_delta_time, settings.max_substeps) == (0.004, 13)
        assert not system.air("isApiControlEnabled", "")
        system.ros.listen(f"{DRONE}/front_center/Scene")
        system.run(0.3, lambda: system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 1}))
        system.ros.wait(lambda: system.air("isApiControlEnabled", ""))
        if paused:
            system.pause()
        assert set(system.stop(number)) == {0}
        assert system.fingerprint() == found
        assert not system.air("simIsPaused") and not system.air("isApiControlEnabled", "")


def test_a_simulator_that_is_not_there_is_waited_for_by_host_and_port():
    with Sandbox() as sandbox:
        pass
    domain = new_domain()
    bridge = Program("bridge", domain, {"port": sandbox.carla_port, "host_port": sandbox.airsim_port})
    ros = Ros(domain)
    try:
        ros.wait(lambda: f"waiting for CARLA at localhost:{sandbox.carla_port}" in bridge.log)
        ros.wait(lambda: f"waiting for AirSim at localhost:{sandbox.airsim_port}" in bridge.log)
        health = ros.listen("/diagnostics")

        def ground_status():
            return [s for m in health for s in m.status if s.name.startswith("carla_ros_bridge")]

        absent = ros.wait(lambda: [s for s in ground_status() if s.name.endswith("connection")])[-1]
        assert absent.level == absent.ERROR and f"localhost:{sandbox.carla_port} does not" in absent.message
        with sandbox:
            assert ros.one(f"{DRONE}/odometry") and ros.one(f"{CAR}/odometry")
            health.clear()
            ros.wait(lambda: any(s.name.endswith("clock") and s.level != s.ERROR for s in ground_status()))
            assert bridge.end() == 0
    finally:
        bridge.process.kill()
        ros.close()


def test_ctrl_c_while_waiting_exits_0():
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        port, domain = unopened.getsockname()[1], new_domain()
        bridge, ros = Program("bridge", domain, {"port": port, "host_port": port}), Ros(domain)
        ros.wait(lambda: "waiting for AirSim" in bridge.log)
        ros.close()
        assert bridge.end() == 0


def test_bad_rigs_and_parameters_are_refused_by_name_and_leave_nothing_behind(tmp_path):
    camera = {"type": "sensor.camera.rgb", "id": "eye"}
    there = {"spawn_point": {"x": 400, "y": 300, "z": 0.3}}
    cases = [
        (
            [car({"type": "sensor.camera.rbg", "id": "eye"})],
            {},
            "ego_vehicle/eye': unknown type 'sensor.camera.rbg'",
        ),
        ([car(camera), car(id="b", type="vehicle.no.such")], {}, "object 'b': the server has no blueprint"),
        ([car({**camera, "fov": "wide"})], {}, "'fov' cannot be 'wide'"),
        ([car({**camera, "image_size_z": 3})], {}, "no attribute 'image_size_z'; did you mean"),
        ([car(camera, **there), car(id="b", **there)], {}, "object 'b': could not be spawned"),
        ([car(id="SimpleFlight")], {}, "name of one of AirSim's drones"),
        (
            [{"type": "airsim.drone", "id": "d", "sensors": [camera]}],
            {},
            "the default drone is 'SimpleFlight'",
        ),
        ([car()], {"frame_renames": "ego_vehicle=SimpleFlight"}, "cannot be renamed to 'SimpleFlight'"),
        ([], {"town": "Atlantis"}, "the server has no 'Atlantis'"),
        ([], {"weather": "WetSunsett"}, "did you mean 'WetSunset'"),
        ([], {"lockstep": True, "passive": True}, "lockstep needs the bridge to tick"),
    ]
    with System(start=False) as system:
        system.actor("airsim.drone")
        found = system.fingerprint()
        for objects, parameters, culprit in cases:
            file = tmp_path / "my rig.json"
            file.write_text(json.dumps({"objects": objects}))
            (bridge,) = system.launch(objects_definition_file=file, **parameters)
            system.programs.clear()
            assert bridge.process.wait(60) == 2, bridge.log
            assert culprit in bridge.log and "Traceback" not in bridge.log
            assert str(file) in bridge.log or parameters
            assert system.fingerprint() == found


@pytest.mark.parametrize("options", [pytest.param([], marks=pytest.mark.long), ["--fragile-loads"]])
def test_a_town_is_loaded_only_if_it_is_not_the_current_one(tmp_path, options):
    with System(start=False, rig="empty", sandbox={"options": options}) as system:
        episode, current = system.world.id, system.world.get_map()
        system.start(town=current.name.split("/")[-1])
        assert system.client.get_world().id == episode
        system.stop()
        file = tmp_path / "wider.xodr"
        file.write_text(current.to_opendrive().replace('a="3.5"', 'a="3.6"'), encoding="utf-8-sig")
        if options:
            system.world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
        system.launch(town=file)
        assert 'a="3.6"' in system.ros.one("/carla/world_info").opendrive
        assert system.client.get_world().id != episode
        assert system.ros.one(f"{DRONE}/odometry")


def test_without_the_unreleased_packages_the_standard_topics_work(tmp_path):
    hidden = (
        "carla_msgs",
        "airsim_interfaces",
        "derived_object_msgs",
        "simulation_interfaces",
        "ackermann_msgs",
    )
    for package in hidden:
        (tmp_path / f"{package}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    with System(start=False) as system:
        system.start(environment={"PYTHONPATH": ":".join([str(tmp_path), *sys.path])})
        assert system.ros.one(f"{CAR}/lidar").width and system.ros.one(f"{DRONE}/imu/imu")
        assert "/carla/status" not in system.ros.topics()
        assert system.log.count("carla/status") == system.log.count("SimpleFlight/environment") == 1
        assert "carla_air_ros interfaces" in system.log


def test_the_nodes_compose_in_a_users_own_executor():
    program = """
import sys, rclpy
from nav_msgs.msg import Odometry
from rclpy.parameter import Parameter
from carla_air_ros import AirSimNode, CarlaNode
rclpy.init()
ports = [Parameter(name, value=int(port)) for name, port in zip(("port", "host_port"), sys.argv[1:])]
ground = CarlaNode(namespace="mine", parameter_overrides=ports)
aerial = AirSimNode(ground=ground, namespace="mine", parameter_overrides=ports)
heard = []
ground.create_subscription(Odometry, "/mine/airsim_node/SimpleFlight/odometry", heard.append, 1)
executor = rclpy.executors.SingleThreadedExecutor()
executor.add_node(ground)
executor.add_node(aerial)
while not heard:
    executor.spin_once()
ground.destroy_node()
aerial.destroy_node()
print(heard[0].child_frame_id)
"""
    with System(start=False) as system:
        ports = map(str, (system.sandbox.carla_port, system.sandbox.airsim_port))
        done = subprocess.run(
            [sys.executable, "-c", program, *ports], capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stdout.strip()) == (0, "SimpleFlight"), done.stderr
        assert not system.world.get_settings().synchronous_mode
