"""The example as both standards, its signal map and their errors, without ROS. Real FMUs, built here."""

import math
import shutil
import zipfile

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

fmpy = pytest.importorskip("fmpy")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

from fmpy.validation import validate_fmu  # noqa: E402

from carla_air_ros.errors import BridgeError, ConfigError  # noqa: E402
from carla_air_ros.frames import Pose  # noqa: E402
from carla_air_ros.tasks.dynamics import example, signal_map  # noqa: E402
from carla_air_ros.tasks.dynamics.fmu import Fmu  # noqa: E402
from carla_air_ros.tasks.dynamics.main import main  # noqa: E402
from carla_air_ros.tasks.dynamics.vehicle import FmuVehicle  # noqa: E402

IDLE = dict.fromkeys(signal_map.INPUTS, 0.0)
FULL_LOCK_RAD = math.radians(63)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder, é")
    for fmi in "23":
        assert main(["--build-example", str(folder / f"{fmi}.fmu"), "--fmi", fmi]) == 0
    return folder


@pytest.fixture(scope="module", params="23")
def fmu(built, request):
    with Fmu(built / f"{request.param}.fmu") as fmu:
        assert fmu.description.fmiVersion == f"{request.param}.0"
        yield fmu


@pytest.fixture
def car(fmu, tmp_path):
    def make(at=Pose(), **changes):  # noqa: B008
        document = yaml.safe_load(example.signals_file().read_text())
        for key, change in changes.items():
            if isinstance(change, dict):
                change = {
                    name: value for name, value in (document[key] | change).items() if value is not None
                }
            document[key] = change
        (tmp_path / "map.yaml").write_text(yaml.safe_dump(document))
        vehicle = FmuVehicle(fmu, signal_map.read(tmp_path / "map.yaml"))
        vehicle.start(at)
        return vehicle

    return make


def test_the_example_is_a_valid_fmu(fmu):
    assert validate_fmu(str(fmu.path)) == []


@pytest.mark.parametrize(("speed_m_s", "rear_n_rad"), [(12, 120e3), (31, 120e3), (17, 65e3)])
def test_steady_yaw_rate_follows_the_understeer_formula(car, speed_m_s, rear_n_rad):
    gradient = 1800 / 2.9 * (1.6 / 90e3 - 1.3 / rear_n_rad)
    wheel_rad = 1.5 * (2.9 / speed_m_s**2 + gradient)
    parameters = {
        "start_speed": 3.6 * speed_m_s,
        "rear_stiffness": rear_n_rad,
        "drag": 0,
        "rolling_resistance": 0,
    }
    vehicle = car(parameters=parameters, step_s=0.02)
    _, (speed, _, _), (_, _, rate), _ = vehicle.advance(IDLE | {"steer": wheel_rad / FULL_LOCK_RAD}, 200)
    assert rate == pytest.approx(speed * wheel_rad / (2.9 + gradient * speed**2), rel=0.02)


@pytest.mark.parametrize("friction", [0.1, 0.6])
def test_the_tyres_give_no_more_than_the_friction(car, friction):
    vehicle = car(parameters={"friction": friction, "start_speed": 70}, step_s=0.02)
    lateral = [vehicle.advance(IDLE | {"steer": 0.2}, 5).extras["lateral_m_s2"] for _ in range(30)]
    assert 0.85 * friction * 9.81 < max(lateral) <= friction * 9.81


def test_it_reverses_and_brakes_to_a_standstill(car):
    vehicle = car(step_s=0.02)
    speed = vehicle.advance(IDLE | {"throttle": 0.25, "reverse": 1}, 100).velocity[0]
    assert speed == pytest.approx(-2 * (2000 / 1800 - 0.015 * 9.81), rel=0.02)
    assert vehicle.advance(IDLE | {"brake": 1}, 50).velocity == pytest.approx((0, 0, 0), abs=1e-6)


def test_the_models_origin_is_laid_on_the_car_at_each_start(car):
    vehicle = car(parameters={"start_x": 70, "start_y": -9, "start_yaw": 200, "start_speed": 36, "drag": 0})
    for place, yaw in (((5.0, 8.0, 2.0), 0.7), ((-3.0, 1.0, 0.5), -2.1)):
        vehicle.start(Pose(place, tuple(Rotation.from_euler("ZY", (yaw, 0.1)).as_quat())))
        position, orientation = vehicle.advance(IDLE, 100).pose
        assert position == pytest.approx(np.add(place, (math.cos(yaw), math.sin(yaw), 0)), abs=1e-3)
        assert Rotation.from_quat(orientation).as_rotvec() == pytest.approx((0, 0, yaw))


def test_in_six_degrees_of_freedom_the_twist_is_that_of_the_cars_origin(car):
    """Other signals stand in for heave, roll and pitch. No velocity is mapped."""
    outputs = dict.fromkeys(("vx", "vy", "yaw_rate"))
    outputs |= {"z": {"signal": "x", "scale": 0.1}, "roll": {"signal": "yaw", "scale": -0.7, "offset": 3}}
    outputs |= {"pitch": {"signal": "yaw", "scale": 0.4}}
    vehicle = car(outputs=outputs, reference_point_m=[1.4, -0.3, 0.6], parameters={"start_speed": 30})
    pedals = IDLE | {"steer": 0.2, "throttle": 0.1}
    before, now, after = (vehicle.advance(pedals, steps) for steps in (1000, 1, 1))
    earlier, turn, later = (Rotation.from_quat(reading.pose.orientation) for reading in (before, now, after))
    yaw, pitch, roll = turn.as_euler("ZYX")
    assert yaw > 0.3 and (pitch, roll) == pytest.approx((0.4 * yaw, math.radians(3) - 0.7 * yaw))
    shift = np.subtract(after.pose.position, before.pose.position)
    assert now.velocity == pytest.approx(turn.inv().apply(shift) / 0.002, abs=0.01)
    assert now.angular_velocity == pytest.approx((earlier.inv() * later).as_rotvec() / 0.002, abs=0.002)


def test_mapped_velocities_agree_with_the_pose_in_any_unit(car):
    steer = {"signal": "steering_wheel", "scale": 945 / 360, "unit": "rev"}
    plain = car(parameters={"start_speed": 50}).advance(IDLE | {"steer": 0.05}, 700)
    outputs = {"yaw": "yaw", "vx": None, "vy": None, "yaw_rate": None}
    other = car(parameters={"start_speed": 50}, inputs={"steer": steer}, outputs=outputs)
    reading = other.advance(IDLE | {"steer": 0.05}, 700)
    assert reading.pose.position == pytest.approx(plain.pose.position) and plain.pose.position[1] > 0.3
    assert np.ravel(reading[1:3]) == pytest.approx(np.ravel(plain[1:3]), abs=0.003)


def test_a_pedal_in_percent_gets_a_hundred_times_as_much(car):
    plain = car().advance(IDLE | {"throttle": 0.4}, 500)
    in_percent = car(inputs={"throttle": {"signal": "throttle", "unit": "%"}})
    assert in_percent.advance(IDLE | {"throttle": 0.004}, 500).velocity == pytest.approx(plain.velocity)


@pytest.mark.parametrize(
    ("changes", "doubted"),
    [
        ({}, None),
        ({"parameters": {"friction": 0.1, "start_speed": 90}}, None),
        ({"outputs": {"vx": {"signal": "vx", "scale": 1 / 3.6}}}, "velocity"),
        ({"outputs": {"y": {"signal": "y", "scale": -1}}}, "velocity"),
        ({"outputs": {"yaw": {"signal": "yaw", "scale": math.pi / 180}}}, "angular velocity"),
    ],
)
def test_a_twist_that_disagrees_with_the_pose_is_warned_of_once(car, capsys, changes, doubted):
    vehicle = car(**changes)
    for _ in range(40):
        vehicle.advance(IDLE | {"throttle": 0.5, "steer": 0.1}, 100)
    warnings = capsys.readouterr().err
    assert warnings.count(f"the model's {doubted} is") == 1 if doubted else not warnings


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"step_s": 0.003}, "tick of 0.02 s is no multiple of the inner step of 0.003 s"),
        ({"step_s": 0.04}, "no multiple"),
        ({"step_s": 1e-320}, "over the limit"),
        ({"step_s": 0}, "must be above 0"),
        ({"version": 2}, "version: 1"),
        ({"outputs": {"yaw": "yawn"}}, "outputs, yaw: .*no signal 'yawn'; did you mean 'yaw'"),
        ({"outputs": {"heading": "yaw"}}, "'heading' is unknown here; it takes x, y"),
        ({"outputs": {"y": None}}, "lacks y"),
        ({"outputs": {"x": "yaw"}}, "in deg, which is not a length"),
        ({"outputs": {"vx": {"signal": "vx", "unit": "mph"}}}, "is in km/h, not mph"),
        ({"outputs": {"vx": {"signal": "vx", "unit": "kmh"}}}, "did you mean 'km/h'"),
        ({"inputs": {"brake": "Pbk_Con"}}, "no signal 'Pbk_Con'; its inputs are: throttle, brake"),
        ({"inputs": {"brake": "ay"}}, "no input of the model"),
        ({"parameters": {"friction": "0,1"}}, "'0,1', which is not a value"),
        ({"parameters": {"friction": -1}}, "is -1, but must be from 0 to inf"),
        ({"parameters": {"vx": 3}}, "does not let 'vx' be set"),
        ({"reference_point_m": [1, 2]}, "three numbers"),
        ({"reference_point_m": [0, 15, 0]}, "with decimal points"),
        ({"inputs": {"brake": "throttle"}}, "brake and throttle both set 'throttle'"),
        ({"inputs": {"steer": "steering_wheel"}}, "needs a scale: its value in deg"),
        ({"inputs": {"steer": {"signal": "steering_wheel", "scale:945": ""}}}, "space after the colon"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(car, changes, complaint):
    with pytest.raises(ConfigError, match=complaint):
        car(**changes).steps_in(0.02)


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"yaw_inertia": 0.001}, "diverged at .* the limit is"),
        ({"yaw_inertia": 0}, "failed or diverged .*DoStep"),
    ],
)
def test_a_diverging_model_is_stopped(car, parameters, complaint):
    vehicle = car(parameters={"start_speed": 50, **parameters})
    with pytest.raises(BridgeError, match=complaint):
        for _ in range(50):
            vehicle.advance(IDLE | {"steer": 0.1}, 20)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_map_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    path, text = tmp_path / "map.yaml", example.signals_file().read_text()
    path.write_text(text)
    clean = signal_map.read(path)
    path.write_text(text.replace("0.001", "1e-3").replace("945", '"945"'), encoding, newline="\r\n")
    assert signal_map.read(path) == clean
    path.write_text(f"{text}step_s: 0.002\n")
    with pytest.raises(ConfigError, match=r"line \d+: .*'step_s' is given twice"):
        signal_map.read(path)


@pytest.mark.parametrize("entry", ["{signal: throttle, unit: %}", "{signal: u[1], scale: 3}"])
def test_a_sign_that_yaml_reserves_gets_a_hint(tmp_path, entry):
    (tmp_path / "map.yaml").write_text(f"version: 1\ninputs:\n  throttle: {entry}\n")
    with pytest.raises(ConfigError, match=r"line 3: .*put quotes around"):
        signal_map.read(tmp_path / "map.yaml")


def test_an_unusable_fmu_is_refused_with_its_cause(built, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # pytest keeps its own handlers

    def repacked(change):
        with zipfile.ZipFile(built / "2.fmu") as old, zipfile.ZipFile(tmp_path / "new.fmu", "w") as new:
            for name in old.namelist():
                new.writestr(*change(name, old.read(name)))
        return ["--fmu", str(tmp_path / "new.fmu")]

    for change, complaint in (
        (lambda name, data: (name.replace("linux64", "win64").replace(".so", ".dll"), data), "only: win64"),
        (lambda name, data: (name, data.replace(b"<CoSimulation", b"<ModelExchange")), "for co-simulation"),
        (lambda name, data: (name, data.replace(b'modelName="b', b'modelName="B')), "there is no signal map"),
        (lambda name, data: (name, data.replace(b'guid="', b'guid="0')), "cannot be loaded"),
        (lambda name, data: (name, data[:100]), "not a usable FMU"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            main(repacked(change))
    with pytest.raises(ConfigError, match="exists"):
        main(["--build-example", str(built / "2.fmu")])
