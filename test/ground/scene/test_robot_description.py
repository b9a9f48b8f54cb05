"""Each vehicle's URDF agrees with TF, with CARLA's own box and wheels, and with urdfdom's parser."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.system import MIRROR, System, matrix, moved, true_matrix
from support.tree import Tree

ASKEW = {"x": 1.3, "y": -0.4, "z": 1.9, "roll": 7, "pitch": 21, "yaw": -38}
TINY = {"image_size_x": 16, "image_size_y": 12}
CONTROL = {"type": "actor.pseudo.control", "id": "control"}
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "color": "10,130,250",
        "sensors": [
            {"type": "sensor.camera.rgb", "id": "eye", "spawn_point": ASKEW, **TINY},
            {
                "type": "sensor.camera.rgb",
                "id": "down",
                "spawn_point": {"x": 2, "z": 1, "pitch": 90, "yaw": 30},
                **TINY,
            },
            {"type": "sensor.other.gnss", "id": "body/gnss", "spawn_point": {"x": -0.7, "y": 0.2, "z": 1.5}},
            {
                "type": "sensor.camera.rgb",
                "id": "boom",
                "spawn_point": {"z": 3},
                **TINY,
                "attached_objects": [CONTROL],
            },
        ],
    },
    {"type": "vehicle.nissan.patrol", "id": "van"},
    {
        "type": "vehicle.audi.a2",
        "id": "odd",
        "sensors": [{"type": "sensor.other.gnss", "id": "robot_description"}],
    },
    {
        "type": "airsim.drone",
        "id": "First",
        "sensors": [
            {"type": "sensor.other.gnss", "id": "rider", "spawn_point": {"x": 0.11, "y": 0.07, "z": -0.05}},
        ],
    },
]
LIDAR = {"SensorType": 6, "Enabled": True, "X": 0.12, "Y": 0.05, "Z": -0.2, "Roll": 5, "Pitch": 15, "Yaw": 40}
CAMERA = {"CaptureSettings": [{"ImageType": 0, "Width": 16, "Height": 12}], "X": 0.3, "Y": 0.1, "Z": 0.05}
SETTINGS = {
    "Vehicles": {
        "First": {"VehicleType": "SimpleFlight"},
        "Second": {
            "VehicleType": "SimpleFlight",
            "X": 4,
            "Sensors": {"spinner": LIDAR},
            "Cameras": {"nose": {**CAMERA, "Pitch": -20, "Roll": 0, "Yaw": 10}},
        },
    }
}
RENAMES = "[ego_vehicle=base_link,ego_vehicle/eye=optical,Second/spinner=velodyne]"
VEHICLES = {
    "/carla/ego_vehicle": "base_link",
    "/carla/van": "van",
    "/airsim_node/First": "First",
    "/airsim_node/Second": "Second",
}


@pytest.fixture(scope="module")
def system():
    with System(RIG, SETTINGS, apart=True, frame_renames=RENAMES) as running:
        running.run(1.0)
        running.pause()
        yield running


def urdf_of(system, prefix):
    return ElementTree.fromstring(system.ros.one(f"{prefix}/robot_description").data)


def numbers(text):
    return np.array(text.split(), float)


def origin_of(element):
    result, origin = np.eye(4), element.find("origin")
    result[:3, :3] = Rotation.from_euler("xyz", numbers(origin.get("rpy"))).as_matrix()
    result[:3, 3] = numbers(origin.get("xyz"))
    return result


def bounds_of(visuals):
    """The lowest and the highest corner of boxes and upright cylinders."""
    corners = []
    for visual in visuals:
        shape = visual.find("geometry")[0]
        size = numbers(shape.get("size") or f"{2 * float(shape.get('radius'))} " * 2 + shape.get("length"))
        signs = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
        corners.append(moved(origin_of(visual), signs * size / 2))
    return np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))


@pytest.mark.parametrize("prefix, root", VEHICLES.items())
def test_the_links_and_joints_are_exactly_the_vehicles_part_of_tf(system, prefix, root):
    robot, tree = urdf_of(system, prefix), Tree(system.ros)

    def edges_under_root(heard):
        edges = {edge.child_frame_id: edge for message in heard for edge in message.transforms}
        every = {child: next(iter(parents)) for child, parents in tree.parents.items()}

        def is_under(frame):
            return frame in every and (every[frame] == root or is_under(every[frame]))

        return {child: edge for child, edge in edges.items() if is_under(child)}

    assert tree.static[1]  # of both nodes
    system.step_until(lambda: {"ego_vehicle/boom_link", "Second/nose_link"} <= tree.parents.keys())
    in_tf = {"fixed": edges_under_root(tree.static), "floating": edges_under_root(tree.moving)}
    links = [link.get("name") for link in robot.iter("link")]
    assert links[0] == root and sorted(links[1:]) == sorted([*in_tf["fixed"], *in_tf["floating"]])
    assert len(robot.findall("joint")) == len(links) - 1
    for joint in robot.iter("joint"):
        edge = in_tf[joint.get("type")][joint.find("child").get("link")]
        assert joint.find("parent").get("link") == edge.header.frame_id
        tolerance = 1e-6 if joint.get("type") == "fixed" else 1e-3
        assert origin_of(joint) == pytest.approx(matrix(edge.transform), abs=tolerance)
    expected = {
        "base_link": {"optical", "ego_vehicle/body/gnss"},
        "First": {"First/rider"},
        "Second": {"velodyne"},
    }
    assert expected.get(root, set()) <= set(links)
    system.ros.forget()


@pytest.mark.skipif(not shutil.which("check_urdf"), reason="needs check_urdf, of liburdfdom-tools")
@pytest.mark.parametrize("prefix, root", VEHICLES.items())
def test_urdfdom_accepts_it(system, prefix, root, tmp_path):
    (tmp_path / "robot.urdf").write_text(system.ros.one(f"{prefix}/robot_description").data)
    result = subprocess.run(["check_urdf", tmp_path / "robot.urdf"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and f"root Link: {root} has" in result.stdout


@pytest.mark.parametrize("role", ["ego_vehicle", "van"])
def test_a_car_has_carlas_box_wheels_and_colour(system, role):
    car, visuals = system.actor(role), urdf_of(system, f"/carla/{role}").find("link").findall("visual")
    box, wheels = car.bounding_box, car.get_physics_control().wheels
    centre = np.array([box.location.x, -box.location.y, box.location.z])
    half = np.array([box.extent.x, box.extent.y, box.extent.z])
    low, high = bounds_of([visual for visual in visuals if visual.find("geometry/box") is not None])
    assert high == pytest.approx(centre + half, abs=1e-4) and low[:2] == pytest.approx(
        (centre - half)[:2], abs=1e-4
    )
    tyres = [visual for visual in visuals if visual.find("geometry/cylinder") is not None]
    for tyre, wheel in zip(tyres, wheels, strict=True):
        in_map = MIRROR[:3, :3] @ (wheel.position.x, wheel.position.y, wheel.position.z) / 100
        assert (true_matrix(car) @ origin_of(tyre))[:3, 3] == pytest.approx(in_map, abs=0.02)
        assert abs(origin_of(tyre)[1, 2]) == pytest.approx(1)  # its axle
        assert float(tyre.find("geometry/cylinder").get("radius")) == pytest.approx(wheel.radius / 100)
    paint = 255 * numbers(visuals[0].find("material/color").get("rgba"))[:3]
    assert paint == pytest.approx(numbers(car.attributes["color"].replace(",", " ")), abs=0.01)


@pytest.mark.parametrize("name", ["First", "Second"])
def test_a_drone_fills_the_box_of_carlas_drone(system, name):
    box = system.actor("airsim.drone").bounding_box
    centre, half = (np.array([v.x, v.y, v.z]) for v in (box.location, box.extent))
    low, high = bounds_of(urdf_of(system, f"/airsim_node/{name}").find("link").findall("visual"))
    assert np.array([low, high]) == pytest.approx(np.array([centre - half, centre + half]), abs=1e-4)


def test_it_follows_the_sensors_that_come_and_go_and_is_not_sent_without_a_change(system):
    heard, others = (system.ros.listen(f"/carla/{car}/robot_description") for car in ("van", "ego_vehicle"))
    assert "van/guest" not in heard[0].data and others[0]
    sensor = system.spawn("sensor.other.gnss", (0.5, 0.25, 2), parent=system.actor("van"), role_name="guest")
    system.step_until(lambda: "van/guest" in heard[-1].data)
    sensor.destroy()
    system.step_until(lambda: heard[-1].data == heard[0].data)
    assert (len(heard), len(others)) == (3, 1)


def test_a_sensor_that_the_first_release_let_have_the_name_keeps_its_topic(system):
    assert system.ros.topics()["/carla/odd/robot_description"] == "sensor_msgs/msg/NavSatFix"
    late = system.spawn(
        "sensor.other.gnss", (0, 0, 2), parent=system.actor("van"), role_name="robot_description"
    )
    system.step_until(lambda: f"/carla/van/robot_description_{late.id}" in system.ros.topics(), 5000)
    late.destroy()
    system.step(2)
