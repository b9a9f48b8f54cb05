"""CARLA-Air's wide-angle cameras. OpenCV projects known points with the bridge's calibration.

Only CARLA-Air's own `carla` module can read these cameras. The tests of the bridge skip without that module,
and the others read the sandbox's images on bare sockets.
"""

import contextlib

import carla
import cv2
import numpy as np
import pytest
from sandbox import raw_carla

from carla_air_ros.ground.sensors.wide_angle import NoRosModel, calibrate
from carla_air_ros.rig import kinds
from carla_air_ros.sandbox import Sandbox
from support.ros import make, pixels
from support.system import System, moved, true_matrix
from support.tree import Tree

HAS_CARLA_AIR = hasattr(carla.VehicleControl, "timestamp")
INSTANCES = "sensor.camera.instance_segmentation.wide_angle_lens"
WIDTH, HEIGHT = 481, 360
CAMERA_AT, BOX_HALF_HEIGHT_M = np.array([300.0, 200.0, 400.0]), 0.35
# Boxes, in metres right, down and ahead of the camera. Together they are on five faces of its cube.
TARGETS = np.array([(1.5, -2.5, 11), (-5, 3, 10), (10, 2, 4), (-10, -3, 3), (2, -10, 4.5), (-3, 9.5, 5)])
DEFAULTS = {
    **{"image_size_x": WIDTH, "image_size_y": HEIGHT, "fov": 90, "camera_model": "perspective"},
    **{"k0": 0.07, "k1": -0.02, "k2": 0.009, "k3": -0.001, "focal_length": 0},
    **{"perspective": False, "equirectangular": False, "fov_mask": False},
}
LENSES = [
    {"camera_model": "perspective", "fov": 75},
    {"camera_model": "equidistant", "fov": 170},
    {"camera_model": "equidistant", "fov": 170, "focal_length": 131},
    {"camera_model": "kannala-brandt", "fov": 160},
    {"camera_model": "stereographic", "fov": 165, "fov_mask": True},
    {"camera_model": "equisolid", "fov": 175},
    {"camera_model": "orthographic", "fov": 170},
    {"camera_model": "equidistant", "fov": 70, "perspective": True},
]


def calibration(**attributes):
    return calibrate({name: str(value) for name, value in (DEFAULTS | attributes).items()})


def projected(points, distortion_model, k, d, **_):
    """The pixel of each point of the optical frame, by OpenCV."""
    project = {"equidistant": cv2.fisheye.projectPoints, "plumb_bob": cv2.projectPoints}[distortion_model]
    arguments = np.zeros(3), np.zeros(3), np.array(k, float).reshape(3, 3), np.array(d, float)
    return project(np.array(points, float).reshape(-1, 1, 3), *arguments)[0].reshape(-1, 2)


def outline_errors_px(bgra, boxes, fields):
    """For each box in view, how far the centre of its pixels is from the centre of its projected outline.

    `boxes` has the eight corners of each actor's box, in the optical frame.
    """
    ids, errors = bgra[..., 1] + 256 * bgra[..., 0].astype(int), []
    for actor_id, corners in boxes.items():
        outline = projected(corners, **fields)
        if ((outline > 0) & (outline < (WIDTH - 1, HEIGHT - 1))).all():
            moments = cv2.moments(cv2.convexHull(outline.astype(np.float32)))
            centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
            errors.append(np.argwhere(ids == actor_id).mean(axis=0)[::-1] - centre)
    return np.array(errors)


def corners_of(centre, half_sizes):
    return centre + (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) * half_sizes


@pytest.fixture(scope="module")
def client():
    with (
        Sandbox(options=["--dialect", "carla-air"]) as sandbox,
        contextlib.closing(raw_carla.RawClient(sandbox.carla_port)) as client,
    ):
        client.boxes = {}
        for right, down, ahead in TARGETS:
            place = CAMERA_AT + (ahead, right, -down - BOX_HALF_HEIGHT_M)
            actor_id, _ = client.spawn("static.prop.box01", place.tolist())
            client.boxes[actor_id] = corners_of((right, down, ahead), (0.33, BOX_HALF_HEIGHT_M, 0.33))
        yield client


def photograph(client, type_id=INSTANCES, place=CAMERA_AT, pitch=0, **attributes):
    """The header and the first image of a camera that looks along CARLA's x axis."""
    actor_id, token = client.spawn(type_id, list(place), (pitch, 0, 0), **(DEFAULTS | attributes))
    stream = client.subscribe(token)
    header, payload = stream.receive()
    stream.file.close()
    client("destroy_actor", actor_id)
    return header, np.frombuffer(payload[12:], np.uint8).reshape(HEIGHT, WIDTH, 4)


@pytest.mark.parametrize("lens", LENSES, ids=lambda lens: "-".join(map(str, lens.values())))
def test_opencv_finds_known_boxes_in_the_image_with_the_calibration(client, lens):
    errors = outline_errors_px(photograph(client, **lens)[1], client.boxes, calibration(**lens))
    assert len(errors) == (len(TARGETS) if lens["fov"] > 90 else 2)
    # The mean would show a principal point that is wrong by half a pixel.
    assert np.abs(errors).max() < 0.6 and np.abs(errors.mean(axis=0)).max() < 0.3


@pytest.mark.parametrize(
    "model, radius",
    [
        ("stereographic", lambda angle: 2 * np.tan(angle / 2)),
        ("equisolid", lambda angle: 2 * np.sin(angle / 2)),
        ("orthographic", np.sin),
    ],
)
def test_a_fitted_model_follows_its_textbook_projection_and_fov_is_vertical(model, radius):
    fields = calibration(camera_model=model, fov=120, image_size_x=1920, image_size_y=1080)
    angles = np.radians(np.arange(90))
    found = projected(np.stack([0 * angles, np.sin(angles), np.cos(angles)], axis=1), **fields)
    assert found[:, 1] - 540 == pytest.approx(540 * radius(angles) / radius(np.radians(60)), abs=0.5)


@pytest.mark.parametrize(
    "attributes, cause",
    [
        ({"equirectangular": True}, "panorama"),
        ({"camera_model": "stereographic", "fov": 280}, "wrong by"),
        ({"fov": 180}, "cannot have this fov"),
        ({"fov": 0}, "cannot have this fov"),
        ({"camera_model": "equidistant", "fov": 200, "perspective": True}, "cannot have this fov"),
        ({"focal_length": -5}, "focal_length"),
    ],
)
def test_an_image_that_ros_cannot_describe_gets_no_calibration(attributes, cause):
    with pytest.raises(NoRosModel, match=cause):
        calibration(**attributes)


def test_the_centre_of_a_panorama_looks_to_the_right_until_it_is_turned(client):
    (right, down, ahead), actor_id = TARGETS[2], list(client.boxes)[2]
    for offset_deg in (0, -90):
        _, bgra = photograph(client, equirectangular=True, fov=360, longitude_offset=offset_deg)
        row, column = np.argwhere(bgra[..., 1] + 256 * bgra[..., 0].astype(int) == actor_id).mean(axis=0)
        longitude_deg = np.degrees(np.arctan2(right, ahead)) - 90 - offset_deg
        below_deg = np.degrees(np.arctan2(down, np.hypot(right, ahead)))
        expected = (WIDTH * (0.5 + longitude_deg / 360), HEIGHT * (0.5 + below_deg / 180))
        assert (column, row) == pytest.approx(expected, abs=0.6)


def test_the_mask_leaves_a_circle_as_tall_as_the_image(client):
    colour = "sensor.camera.rgb.wide_angle_lens"
    header, bgra = photograph(client, colour, camera_model="equisolid", fov=150, fov_mask=True)
    assert header["type"] == 18
    assert bgra[..., :3].any(axis=2).sum() == pytest.approx(np.pi * (HEIGHT / 2) ** 2, rel=0.005)


@pytest.mark.skipif(HAS_CARLA_AIR, reason="needs the carla module from PyPI")
def test_without_carla_airs_module_the_rig_is_refused_with_the_remedy():
    rig = [{"type": INSTANCES, "id": "fisheye", "spawn_point": {"x": 1, "y": 2, "z": 3}}]
    with System(rig=rig, start=False) as system:
        system.launch()
        log = system.exits(2)
    assert "'fisheye'" in log and "CARLA-Air's own carla module" in log


@pytest.mark.skipif(not HAS_CARLA_AIR, reason="needs CARLA-Air's own carla module (set CARLA_AIR_ROOT)")
def test_the_bridge_publishes_all_five_with_a_camera_info_and_tf_that_fit_the_image():
    lens = DEFAULTS | {"camera_model": "kannala-brandt", "fov": 160, "fov_mask": True}
    place = {"x": 300, "y": -200, "z": 400, "yaw": 5, "pitch": 3, "roll": -8}
    types = [kind.type_id for kind in kinds.CARLA_KINDS.values() if "wide_angle" in kind.type_id]
    rig = [{"type": name, "id": name.split(".")[2], "spawn_point": place, **lens} for name in types]
    rig.append({**rig[0], "id": "panorama", "equirectangular": True})
    with System(rig=rig, start=False) as system:
        system.start()
        system.pause()
        places = [(300 + ahead, -200 - right, 400 - down) for right, down, ahead in TARGETS]
        props = [system.spawn("static.prop.box01", place) for place in places]
        tree = Tree(system.ros)
        topics = [f"{entry['id']}/{name}" for entry in rig for name in ("image", "camera_info")]
        messages = system.capture(*(system.ros.listen(f"/carla/{topic}") for topic in topics))
        found = dict(zip(topics, messages, strict=True))
        image, info = found["instance_segmentation/image"], found["instance_segmentation/camera_info"]
        corners = corners_of((0, 0, BOX_HALF_HEIGHT_M), (0.33, 0.33, BOX_HALF_HEIGHT_M))
        boxes = {p.id: moved(np.linalg.inv(tree.of(image)) @ true_matrix(p), corners) for p in props}
        assert "panorama: camera_info is uncalibrated" in system.log
        misspelt = [make("diagnostic_msgs/msg/KeyValue", {"key": "camera_model", "value": "kannala_brandt"})]
        refusal = system.ros.call(
            "/carla/spawn_object", {"type": INSTANCES, "id": "x", "attributes": misspelt}
        )
        assert "must be one of perspective, " in refusal.error_string
    fields = {"distortion_model": info.distortion_model, "k": info.k, "d": info.d}
    errors = outline_errors_px(pixels(image), boxes, fields)
    assert len(errors) == len(TARGETS) and np.abs(errors).max() < 0.6
    nearest = boxes[props[0].id]
    column, row = projected(nearest.mean(axis=0), **fields)[0].round().astype(int)
    depth_m = pixels(found["depth/image"])
    assert nearest[:, 2].min() < depth_m[row, column] < nearest[:, 2].mean() and np.isnan(depth_m[0, 0])
    assert pixels(found["semantic_segmentation/image"])[row, column, :3].tolist() == [0xA0, 0xBE, 0x6E]
    assert not found["panorama/camera_info"].k.any() and found["panorama/camera_info"].width == WIDTH
