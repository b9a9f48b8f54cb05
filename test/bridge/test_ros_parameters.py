"""The parameters of running nodes: their types and ranges, their changes, and the choice of QoS."""

import json

import carla
import pytest
from rclpy.parameter import Parameter

from carla_air_ros.client import connect
from support.ros import make
from support.system import CAR, DRONE, System

GROUND, AERIAL = "carla_ros_bridge", "airsim_node"
SENSORS = [
    {"type": "sensor.camera.depth", "id": "eye", "image_size_x": 16, "image_size_y": 12},
    {"type": "sensor.other.gnss", "id": "gnss"},
    {"type": "sensor.pseudo.odom", "id": "odometry"},
]
POINT = {"x": 400, "y": 300, "z": 0.1}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": POINT, "sensors": SENSORS}]
OVERRIDES = {
    f"{CAR}/gnss": {"publisher": {"reliability": "reliable", "durability": "transient_local"}},
    f"{DRONE}/odometry": {"publisher": {"reliability": "best_effort", "deadline": 7_000_000_000}},
    f"{CAR}/cmd_vel": {"subscription": {"reliability": "best_effort"}},
    f"{CAR}/gps": {"publisher": {"depth": 3}},
}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    file = tmp_path_factory.mktemp("qos") / "parameters.yaml"
    file.write_text(json.dumps({"/**": {"ros__parameters": {"qos_overrides": OVERRIDES}}}))
    options = {"settings": {"ClockSpeed": 10}, "sandbox": {"ned_origin": (430, -310, 20)}, "lockstep": True}
    with System(RIG, start=False, best_effort_sensors=True, real_time_factor=3, **options) as system:
        system.start(arguments=["--params-file", str(file)])
        yield system


def set_parameters(system, node, **values):
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return system.ros.call(f"/{node}/set_parameters_atomically", {"parameters": parameters}).result


def value_of(system, node, name):
    (value,) = system.ros.call(f"/{node}/get_parameters", {"names": [name]}).values
    return Parameter.from_parameter_msg(
        make("rcl_interfaces/msg/Parameter", {"name": name, "value": value})
    ).value


def test_parameters_have_types_and_ranges(system):
    names = ["real_time_factor", "port", "weather", "lockstep"]
    factor, port, weather, lockstep = system.ros.call(
        f"/{GROUND}/describe_parameters", {"names": names}
    ).descriptors
    types = [Parameter.Type(d.type).name for d in (factor, port, weather, lockstep)]
    assert types == ["DOUBLE", "INTEGER", "STRING", "BOOL"]
    assert [d.read_only for d in (factor, port, weather, lockstep)] == [False, True, False, True]
    assert (port.integer_range[0].from_value, port.integer_range[0].to_value) == (1, 65534)
    (speed,) = system.ros.call(f"/{AERIAL}/describe_parameters", {"names": ["goal_speed"]}).descriptors
    assert (speed.floating_point_range[0].from_value, speed.floating_point_range[0].to_value) == (0.1, 50)


@pytest.mark.parametrize(
    ("node", "name", "value", "reason"),
    [
        (GROUND, "real_time_factor", -1.0, "it must be a number of at least 0"),
        (GROUND, "real_time_factor", float("nan"), "is nan"),
        (GROUND, "weather", "WetSunet", "did you mean 'WetSunset'"),
        (GROUND, "weather", None, "needs a value"),
        (GROUND, "port", 2004, "set it when you start the bridge"),
        (AERIAL, "goal_speed", "fast", "from 0.1 to 50"),
    ],
)
def test_a_bad_value_is_refused_with_the_reason_and_changes_nothing(system, node, name, value, reason):
    before = [value_of(system, node, each) for each in (name, "command_timeout")]
    result = set_parameters(system, node, command_timeout=9.0, **{name: value})
    assert not result.successful and reason in result.reason
    assert [value_of(system, node, each) for each in (name, "command_timeout")] == before


def test_the_weather_changes_at_once(system):
    assert set_parameters(system, GROUND, weather="HardRainSunset").successful
    system.ros.wait(lambda: str(system.world.get_weather()) == str(carla.WeatherParameters.HardRainSunset))


def test_the_pace_changes_without_waiting_for_the_tick_that_the_old_pace_had_planned(system):
    system.play()
    assert set_parameters(system, GROUND, real_time_factor=1e-5).successful  # one tick in 83 minutes
    system.ros.call("/get_simulation_state")
    stamp = system.state("ego_vehicle").header.stamp
    diagnostics = system.ros.listen("/diagnostics")
    system.ros.wait(lambda: len(diagnostics) > 3)  # they go on by the wall clock
    assert system.state("ego_vehicle").header.stamp == stamp
    assert set_parameters(system, GROUND, real_time_factor=0).successful  # an integer will do
    assert repr(value_of(system, GROUND, "real_time_factor")) == "0.0"
    system.run(1.0)


def test_goal_speed_acts_on_a_flight_that_has_begun_and_command_timeout_on_the_next_command(system):
    system.pause()
    system.place("SimpleFlight", (430, 310, 20))
    system.ros.send(f"{DRONE}/goal_pose", {"pose.position": (600, 310, 20)})
    for speed_m_s in (3.0, 1.2):
        assert set_parameters(system, AERIAL, goal_speed=speed_m_s).successful
        system.step(50)
        assert system.state("SimpleFlight").twist.linear.x == pytest.approx(speed_m_s, abs=0.15)
    for node in (GROUND, AERIAL):
        assert set_parameters(system, node, command_timeout=30).successful
    system.ros.send(f"{DRONE}/cmd_vel", {"linear.z": 0.7})
    system.ros.send(f"{CAR}/cmd_vel_stamped", {"twist.linear.x": 2.0})
    system.step(60)
    assert system.state("SimpleFlight").twist.linear.z == pytest.approx(0.7, abs=0.1)
    assert system.state("ego_vehicle").twist.linear.x == pytest.approx(2.0, abs=0.3)


def test_sensors_are_best_effort_unless_an_override_names_them(system):
    def qos(topic, find=system.ros.node.get_publishers_info_by_topic):
        return next(e for e in system.ros.wait(lambda: find(topic)) if e.node_name != "test").qos_profile

    best_effort = [f"{CAR}/eye/image", f"{CAR}/eye/camera_info", f"{DRONE}/imu/imu", f"{DRONE}/odometry"]
    reliable = [f"{CAR}/gnss", f"{CAR}/odometry", "/tf", "/clock"]
    assert {qos(topic).reliability.name for topic in best_effort} == {"BEST_EFFORT"}
    assert {qos(topic).reliability.name for topic in reliable} == {"RELIABLE"}
    assert qos(f"{CAR}/gnss").durability.name == "TRANSIENT_LOCAL"
    assert qos(f"{DRONE}/odometry").deadline.nanoseconds == 7e9
    assert (
        qos(f"{CAR}/cmd_vel", system.ros.node.get_subscriptions_info_by_topic).reliability.name
        == "BEST_EFFORT"
    )
    assert value_of(system, GROUND, f"qos_overrides.{CAR}/gnss.publisher.reliability") == "reliable"
    system.play()  # the bridge examines its rig only while the world runs
    system.ros.wait(
        lambda: f"There is no publisher of {CAR}/gps. Check the topics in qos_overrides" in system.log
    )


def test_the_client_reads_a_best_effort_sensor(system):
    with connect(domain_id=system.domain_id) as simulation:
        car = simulation.car()
        simulation.pause()
        simulation.step()
        assert car.read("eye").shape == (12, 16)
