"""Images, poses and labels as they are stored, from messages that are made here."""

import pickle
import sys

import cv2
import h5py
import numpy as np
import pytest
from rclpy.serialization import serialize_message

from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.streams import MARKERS, OBJECTS, TF, StreamTable
from support.ros import make

KINDS = {"rgb": "rgb", "ids": "instance_segmentation", "depth": "depth"}
RIG = {f"car/{name}": {"type": f"sensor.camera.{kind}", "attributes": {}} for name, kind in KINDS.items()}
ROWS, COLUMNS = np.mgrid[:30, :40]
LIGHT_BGRA = np.dstack([4 * ROWS, 250 - 3 * COLUMNS, 30 + 0 * ROWS, 255 + 0 * ROWS]).astype("u1")
CODES_BGRA = np.random.default_rng(1).integers(0, 256, (30, 40, 4), "u1")
DEPTH_M = np.where(ROWS < 3, np.inf, np.random.default_rng(2).uniform(1, 900, (30, 40))).astype("<f4")


class Recording:
    """A car whose three cameras are at x = the tick's second. Their optical frames have the axes of `map`."""

    def __init__(self):
        self.table, self.rows = StreamTable(RIG, lambda: 0.0), []

    def sample(self, topic, type_name, second, fields):
        known = [stream for stream in self.table.streams.values() if stream.topic == topic]
        stream = known[0] if known else self.table.add(topic, type_name)
        return Sample(stream, 100 + second, second * 10**9, serialize_message(make(type_name, fields)))

    def image(self, name, second, pixels):
        fields = {"header.frame_id": f"car/{name}", "height": 30, "width": 40, "step": 160}
        fields |= {"encoding": "bgra8" if pixels.ndim == 3 else "32FC1", "data": pixels.tobytes()}
        return self.sample(f"carla/car/{name}/image", "sensor_msgs/msg/Image", second, fields)

    def tick(self, second, *samples, moved=()):
        """The scene has one car, 10 m ahead of where the cameras are at the second 1."""
        edges = [
            {"header.frame_id": "map", "child_frame_id": f"car/{name}"}
            | {"transform.translation": (second, 2 + (name in moved), 3), "transform.rotation": (0, 0, 0, 1)}
            for name in KINDS
        ]
        body = {"id": 0x0207, "pose.position": (1, 2, 13)}
        car = make("derived_object_msgs/msg/Object", body | {"shape.dimensions": [4.0, 2.0, 1.0]})
        marker = make("visualization_msgs/msg/Marker", body | {"text": "van"})
        lens = {"header.frame_id": "car/rgb", "width": 40, "height": 30, "distortion_model": "plumb_bob"}
        lens["k"] = [20.0, 0.0, 20.0, 0.0, 20.0, 15.0, 0.0, 0.0, 1.0]
        transforms = [make("geometry_msgs/msg/TransformStamped", edge) for edge in edges]
        scene = [
            (TF, "tf2_msgs/msg/TFMessage", {"transforms": transforms}),
            (OBJECTS, "derived_object_msgs/msg/ObjectArray", {"header.frame_id": "map", "objects": [car]}),
            (MARKERS, "visualization_msgs/msg/MarkerArray", {"markers": [marker]}),
            ("carla/car/rgb/camera_info", "sensor_msgs/msg/CameraInfo", lens),
        ]
        scene = [self.sample(topic, type_name, second, fields) for topic, type_name, fields in scene]
        self.rows.append(Row(100 + second, second * 10**9, [*samples, *scene]))

    def save(self, path, image_format="raw", compress=False, **attributes):
        output = Output(path, False, compress, image_format)
        attributes |= {"format": "carla_air_ros.record", "format_version": 2}
        with output.open(list(self.table.streams.values()), attributes):
            for row in self.rows:
                output.write(row)
        return path


def three_cameras(path, *packing):
    recording = Recording()
    for second in (1, 2):
        pixels = zip(KINDS, (LIGHT_BGRA, CODES_BGRA, DEPTH_M), strict=True)
        recording.tick(second, *(recording.image(name, second, np.roll(p, second, 0)) for name, p in pixels))
    return recording.save(path, *packing)


@pytest.mark.parametrize("packing", [("raw", False), ("raw", True), ("jpeg", False), ("png", True)])
def test_only_colour_loses_anything_and_only_as_jpeg(tmp_path, packing):
    with Dataset(three_cameras(tmp_path / "a.h5", *packing)) as dataset:
        light, codes, depth_m = (np.roll(dataset[1][f"sensors/car/{n}"]["image"], -2, 0) for n in KINDS)
    np.testing.assert_array_equal(codes, CODES_BGRA[..., 2::-1])
    np.testing.assert_array_equal(depth_m, DEPTH_M)
    error = np.abs(light.astype(int) - LIGHT_BGRA[..., 2::-1]).mean()
    assert 0 < error < 3 if packing[0] == "jpeg" else error == 0


def test_the_files_bytes_need_no_opencv_and_decoding_says_what_to_install(tmp_path, monkeypatch):
    path = three_cameras(tmp_path / "a.h5", "jpeg")
    monkeypatch.setitem(sys.modules, "cv2", None)
    with Dataset(path, decode=False) as dataset, pickle.loads(pickle.dumps(dataset)) as copy:
        sample = copy[1]
    assert sample["sensors/car/rgb"]["image_jpeg"][:2].tobytes() == b"\xff\xd8"
    assert sample["sensors/car/depth"]["image"].shape == (30, 40)
    with Dataset(path) as dataset, pytest.raises(ImportError, match="pip install opencv"):
        dataset[0]
    monkeypatch.undo()
    in_file = cv2.imdecode(sample["sensors/car/ids"]["image_png"], cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(in_file, np.roll(CODES_BGRA[..., :3], 2, 0))
    with h5py.File(path) as file:  # depth needs nothing but HDF5's own filters
        np.testing.assert_array_equal(file["sensors/car/depth/image"][0], np.roll(DEPTH_M, 1, 0))


def test_a_sensors_pose_follows_the_true_odometry_and_not_an_estimate_on_tf(tmp_path):
    recording = Recording()
    truth = {"header.frame_id": "map", "child_frame_id": "car/rgb", "pose.pose.position": (7, 8, 9)}
    odometry = recording.sample("carla/car/odometry", "nav_msgs/msg/Odometry", 1, truth)
    recording.tick(1, recording.image("rgb", 1, LIGHT_BGRA), odometry)
    with Dataset(recording.save(tmp_path / "a.h5")) as dataset:
        assert dataset[0]["sensors/car/rgb"]["sensor_position"].tolist() == [7, 8, 9]


def test_a_late_image_has_the_pose_and_labels_of_its_own_tick_and_missing_labels_are_gaps(tmp_path):
    recording, ids = Recording(), np.zeros((30, 40, 4), "u1")
    ids[13:17, 16:21] = (2, 7, 14, 255)

    def sources(second):
        return recording.image("ids", second, ids), recording.image(
            "depth", second, 0 * ROWS.astype("f4") + 9.5
        )

    recording.tick(1, *sources(1))
    recording.tick(2, recording.image("rgb", 1, LIGHT_BGRA), recording.image("rgb", 2, LIGHT_BGRA))
    recording.tick(3, recording.image("rgb", 3, LIGHT_BGRA), *sources(3), moved=["depth"])
    recording.tick(4, recording.image("rgb", 4, LIGHT_BGRA))
    del recording.rows[-1].samples[1]  # its TF
    view = {"cameras": ["carla/car/rgb/image"], "instance": "carla/car/ids/image"}
    path = recording.save(tmp_path / "a.h5", label_sources=[view | {"depth": "carla/car/depth/image"}])
    with Dataset(path) as dataset:
        positions = [sample["sensors/car/rgb"]["sensor_position"] for sample in dataset]
        labels, gaps = dataset[0]["scene/labels_2d/car/rgb"], dataset.gaps
    np.testing.assert_array_equal(positions, [(1, 2, 3), (2, 2, 3), (3, 2, 3), (np.nan,) * 3])
    (van,) = labels["objects"]
    assert (van["id"], van["category"], van["visible_box_px"].tolist()) == (0x0207, 2, [16, 13, 21, 17])
    assert van["projected_box_px"][[0, 2]] == pytest.approx((20 - 40 / 9.5, 20 + 40 / 9.5))
    np.testing.assert_array_equal(labels["mask"], ids[..., 2] > 0)
    assert [gap[1:] for gap in gaps if gap[0] == "scene/labels_2d/car/rgb"] == [
        (n, n) for n in (102, 103, 104)
    ]
