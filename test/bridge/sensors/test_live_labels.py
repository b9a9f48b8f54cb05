"""A camera's live labels, against the sandbox's boxes, its semantic lidar and an instance camera."""

import numpy as np
import pytest

from carla_air_ros import client
from carla_air_ros.labels.lidar import points_in_boxes
from carla_air_ros.labels.schema import IGNORED, drone_id
from support.ray_scene import pose_of, table
from support.ros import coordinates, ns, points, xyz
from support.system import System, matrix, true_matrix
from support.tree import Tree

pytest.importorskip("vision_msgs.msg")

X, Y = 400, 300  # open ground
SETTINGS = {
    "Vehicles": {
        name: {"VehicleType": "SimpleFlight", "X": 0, "Y": 3 * n, "Z": 0} for n, name in enumerate("abc")
    }
}
LENS = {"image_size_x": 160, "image_size_y": 120, "fov": 80}
LABELS = {"type": "sensor.pseudo.labels", "id": "labels"}
TOPICS = ("detections", "detections_projected", "detections_3d", "mask")
BODIES = {  # type, place and yaw
    "van": ("vehicle.mercedes.sprinter", (X + 10, Y + 1, 0.3), 65),
    "truck": ("vehicle.carlamotors.carlacola", (X + 17, Y - 2, 0.3), -30),
    "bicycle": ("vehicle.diamondback.century", (X + 4, Y + 4, 0.3), 110),
    "walker": ("walker.pedestrian.0001", (X + 5, Y + 2, 1.2), 20),
}


def camera(name, point, *more, **attributes):
    own = {"type": "sensor.camera.rgb", "id": name, "spawn_point": point}
    return {**own, **LENS, **attributes, "attached_objects": list(more)}


POINT = {"x": -0.5, "y": 0.1, "z": 3, "roll": 6, "pitch": 17, "yaw": -8}
LIDAR = {"range": 40, "upper_fov": 25, "channels": 48, "points_per_second": 400_000, "rotation_frequency": 20}
RIG = [
    {
        "type": "vehicle.audi.tt",
        "id": "car",
        "spawn_point": {"x": X - 5, "y": Y, "z": 0.3, "yaw": 5},
        "sensors": [
            camera(
                "eye", POINT, LABELS, {"type": "sensor.camera.instance_segmentation", "id": "ids", **LENS}
            ),
            camera("sky", {"z": 3, "pitch": -80}, LABELS),
            camera("slow", POINT, LABELS, sensor_tick=0.15),
            {"type": "sensor.lidar.ray_cast_semantic", "id": "lidar", "spawn_point": POINT, **LIDAR},
        ],
    },
    {
        "type": "airsim.drone",
        "id": "c",
        "sensors": [camera("eye", {"x": -2, "y": -2, "z": 1, "pitch": 15, "yaw": 50}, LABELS)],
    },
    {"type": "sensor.pseudo.markers", "id": "markers"},
]


@pytest.fixture(scope="module")
def system():
    with System(RIG, SETTINGS, {"ned_origin": (X, -Y, 0.3)}) as system:
        system.bodies = {name: system.spawn(*body) for name, body in BODIES.items()}
        system.run(0.5)
        system.pause()
        yield system


@pytest.fixture(autouse=True)
def _unsubscribe(system):
    yield
    system.ros.forget()


def listen(system, prefix, *more):
    return [system.ros.listen(topic) for topic in (*(f"{prefix}/labels/{name}" for name in TOPICS), *more)]


def classes(array):
    return {int(each.id): each.results[0].hypothesis.class_id for each in array.detections}


def bounds(detection):
    box = detection.bbox
    x, y = box.center.position.x, box.center.position.y
    return np.array([x - box.size_x / 2, y - box.size_y / 2, x + box.size_x / 2, y + box.size_y / 2])


def test_the_labels_are_those_of_the_cameras_image(system):
    tree = Tree(system.ros)
    heard = listen(system, "/carla/car/eye", "/carla/car/eye/ids/image", "/carla/car/eye/camera_info")
    visible, projected, in_space, mask, instances, info = system.capture(*heard)
    expected = {actor.id: name for name, actor in system.bodies.items()}
    expected |= {drone_id(name): "drone" for name in "abc"}
    assert classes(visible) == classes(projected) == classes(in_space) == expected
    assert visible.header == visible.detections[0].header == in_space.header == mask.header == info.header

    values = np.frombuffer(mask.data, "<u2").reshape(120, 160)
    blue, green, tags, _ = np.frombuffer(instances.data, np.uint8).reshape(120, 160, 4).transpose(2, 0, 1)
    shown = 256 * blue.astype(int) + green
    assert np.array_equal(values == IGNORED, (shown == system.actor("car").id) & (tags > 0))
    assert np.array_equal(
        np.isin(values, 1 + np.flatnonzero([int(d.id) > 2**16 for d in visible.detections])), tags == 0
    )
    scores = {}
    for value, (tight, whole, box) in enumerate(
        zip(*(a.detections for a in (visible, projected, in_space)), strict=True), 1
    ):
        rows, columns = np.nonzero(values == value)
        assert bounds(tight).tolist() == [min(columns), min(rows), max(columns) + 1, max(rows) + 1]
        assert ((bounds(tight) - bounds(whole)) * (1, 1, -1, -1) > -1).all()
        name, in_map = expected[int(tight.id)], tree.of(mask) @ matrix(box.bbox.center)
        scores[name] = [each.results[0].hypothesis.score for each in (tight, whole, box)]
        assert tight.results[0].pose.pose == box.bbox.center
        if actor := system.bodies.get(name):
            assert np.array_equal(values == value, (shown == actor.id) & (tags > 0))
            truth, size = true_matrix(actor), xyz(actor.bounding_box.extent) * 2
            assert in_map[:3, :3] == pytest.approx(truth[:3, :3], abs=1e-3)
            assert in_map[:, 3] == pytest.approx(truth @ (0, 0, actor.bounding_box.location.z, 1), abs=2e-3)
            assert box.bbox.size.z == pytest.approx(size[2])
    assert scores["walker"] == [1, 1, 1] and scores["drone"][2] == 0.5
    assert 0.2 < scores["truck"][0] < 0.9  # behind the van


def test_an_image_without_objects_has_empty_labels(system):
    *arrays, mask = system.capture(*listen(system, "/carla/car/sky"))
    assert [len(array.detections) for array in arrays] == [0, 0, 0]
    assert len(mask.data) == 2 * 160 * 120 and not any(mask.data)


def test_a_drone_without_an_actor_labels_the_others_and_not_itself(system):
    visible, *_, mask = system.capture(*listen(system, "/carla/c/eye"))
    assert {drone_id("a"), drone_id("b")} <= classes(visible).keys()
    assert drone_id("c") not in classes(visible)
    assert IGNORED in np.frombuffer(mask.data, "<u2")


def test_the_markers_boxes_hold_the_semantic_lidars_points_of_their_actors(system):
    tree, lidar = Tree(system.ros), system.ros.listen("/carla/car/lidar")
    markers = system.ros.listen("/carla/markers")
    system.step_until(lambda: markers)
    (cloud,), array = system.capture(lidar), markers[-1]  # nothing moves
    texts = {marker.id: marker.text for marker in array.markers}
    assert all(texts[actor.id] == name for name, actor in system.bodies.items())
    assert texts[system.actor("airsim.drone").id] == "drone"
    assert {m.text for m in system.ros.one("/carla/markers/parked").markers} >= {"car", "truck", "motorcycle"}

    poses = [(m, matrix(m.pose)) for m in array.markers if m.text != "drone"]
    objects = table(*((m.id, 0, *pose_of(p[:3, 3], p[:3, :3]), xyz(m.scale), 0, 0, 0) for m, p in poses))
    in_map = tree.of(cloud)
    counts, rows = points_in_boxes(objects, pose_of(in_map[:3, 3], in_map[:3, :3]), coordinates(cloud))
    true_ids = points(cloud)["ObjIdx"]
    assert np.array_equal(objects["id"][rows[rows >= 0]], true_ids[rows >= 0])
    for actor in system.bodies.values():
        assert dict(counts.tolist())[actor.id] >= 0.9 * (true_ids == actor.id).sum() > 0


def test_labels_come_with_each_image_of_a_slow_camera_also_if_they_are_added_later(system):
    ros, prefix = system.ros, "/carla/car/slow"
    images, early = ros.listen(f"{prefix}/image"), ros.listen(f"{prefix}/labels/detections")
    system.step_until(lambda: images and early)
    system.step(1 if system.now_ns() == ns(images[-1]) else 3)  # out of the camera's phase
    before = {actor.id for actor in system.world.get_actors()}
    request = {"type": LABELS["type"], "id": "late", "attach_to": system.actor("slow").id}
    spawned = ros.call("/carla/spawn_object", request)
    late = ros.listen(f"{prefix}/late/detections")
    system.step_until(lambda: late)
    first_ns = system.now_ns()
    system.step(9)

    def stamps(heard):
        return [ns(message) for message in heard if ns(message) > first_ns]

    ros.wait(lambda: len(stamps(images)) == 3 and stamps(images) == stamps(early) == stamps(late))
    assert len({actor.id for actor in system.world.get_actors()} - before) == 2
    assert {t for t in ros.topics() if t.startswith(f"{prefix}/") and t.endswith("/image")} == {
        f"{prefix}/image"
    }
    assert ros.call("/carla/destroy_object", {"id": spawned.id}).success
    system.step_until(lambda: {actor.id for actor in system.world.get_actors()} == before)


def test_the_client_adds_and_reads_labels(system):
    with client.connect(domain_id=system.domain_id) as simulation:
        slow = simulation.car("car").on_sensor("slow")
        slow.add_sensor(LABELS["type"], "mine")
        for _ in range(4):
            mask, array = slow.read("mine/mask"), slow.read("mine/detections")
            simulation.step()
        assert mask.shape == (120, 160) and mask[mask != IGNORED].max() == len(array.detections) == 7


def test_a_lost_hidden_camera_is_reported_and_the_images_go_on(system):
    images, *_ = heard = [system.ros.listen(f"/carla/c/eye/{name}") for name in ("image", "labels/mask")]
    system.capture(*heard)
    eye = next(a.parent for a in system.world.get_actors().filter("*depth") if a.parent.parent is None)
    next(a for a in system.world.get_actors().filter("*depth") if a.parent.id == eye.id).destroy()
    system.capture(images)
    system.step_until(lambda: "from which the labels are made did not arrive" in system.log, 5000)


def test_the_bridge_destroys_the_hidden_cameras_at_its_end(system):
    assert len(system.world.get_actors().filter("sensor.camera.instance_segmentation")) == 5
    assert system.stop() == [0]
    system.world.wait_for_tick()
    assert not list(system.world.get_actors().filter("sensor.*"))
