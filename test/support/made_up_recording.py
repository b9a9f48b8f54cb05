"""Writes a small recording by docs/recording-format.md: a car and a drone see one object of each class.

Everything is turned and tilted, and the drone's camera moves on its mount. The geometry is scipy's.
"""

import itertools
import json

import cv2
import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from carla_air_ros.labels.schema import IGNORED, OBJECT_2D, OBJECT_3D, OBJECT_POINTS

NAMES = ["other_vehicle", "car", "van", "truck", "bus", "motorcycle", "bicycle", "walker", "drone"]
CAR, DRONE, IDS = "fleet/no", "null", {"fleet/no": 29, "null": 2**28 + 5}  # YAML knows both words
FIRST_TICK, STEP_NS, WIDTH, HEIGHT = 100, 50_000_000, 160, 120
K = np.array([[90.0, 0, 80], [0, 95, 60], [0, 0, 1]])
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
FIRST_ID, HIDDEN_ID = 40, 60  # no sensor sees the hidden one
IGNORED_BOXES = [(0, 110, 50, 120), (150, 0, 160, 4)]
_BOX_2D = np.dtype([("id", "<u4"), ("class", "u1"), ("box_px", "<f4", 4), ("depth_m", "<f4")])
_BOX_3D = np.dtype([("id", "<u4"), ("class", "u1"), *OBJECT_3D.descr[2:6]])
_POINT = np.dtype([*((name, "<f4") for name in ("x", "y", "z", "intensity")), ("ring", "<u2")])
_OLD_CLASSES = [9, 6, 6, 7, 9, 8, 5, 4]


def matrix(position, rpy_deg):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_matrix(), position
    return result


def moved(pose, points):
    return points @ pose[:3, :3].T + pose[:3, 3]


def body(agent, n):
    if agent == CAR:
        return matrix((-42 + 0.3 * n, -17 + 0.2 * n, 0.4), (3, -4, 35 + n % 5))
    return matrix((-41, -8 - 0.1 * n, 11), (-9, 7, 12 - n % 5))


def mount(agent, sensor, n):
    if sensor == "lidar_top":
        return matrix((0.3, -0.2, 2.1), (2, 6, 20)) if agent == CAR else matrix((0, 0.1, -0.3), (5, 40, -15))
    link = matrix((1.5, 0.2, 2.6), (4, 9, -3)) if agent == CAR else matrix((0.5, 0, 0), (6, 25 + n % 5, 8))
    return link @ OPTICAL


def objects(n):
    """One of each category, the hidden car and the agents. Those with an even id stand still."""
    rows = []
    for number in range(len(NAMES)):
        velocity = np.array([1.5, -0.8, 0.1]) * (number % 2)
        place = (-28 + 1.9 * number, 7 - 2.3 * number, 1 + 0.6 * number) + velocity * n * STEP_NS / 1e9
        pose = matrix(place, (5 - number, 2 * number - 7, 47 * number))
        size = (1.9 - 0.1 * number, 0.7 + 0.02 * number, 1.2)
        rows.append((FIRST_ID + number, number, *_parts(pose), size, velocity, number == 4, number == 8))
    rows.append((HIDDEN_ID, 1, (-60, -40, 1), (0, 0, 0, 1), (4, 2, 1.5), (0, 0, 0), False, False))
    for agent, category in ((CAR, 1), (DRONE, 8)):
        rows.append((IDS[agent], category, *_parts(body(agent, n)), (4, 2, 1), (3, 4, 0), False, False))
    return np.array(rows, OBJECT_3D)


def pose_of(row):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(row["orientation"]).as_matrix(), row["centre"]
    return result


def _parts(pose):
    return pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat()


def point_count(agent, key):
    """The car's lidar misses the van, and hits the car itself."""
    if key == IDS[agent] == IDS[CAR]:
        return 2
    return 0 if key >= HIDDEN_ID or key < FIRST_ID or (agent, key) == (CAR, 42) else key - 30 + len(agent)


def _cloud(agent, n):
    random, places = np.random.default_rng(n), [np.array([[-30.0, -30, -3], [-50, 4, -3]])]
    for row in objects(n):
        shares = random.choice([-0.44, 0.44], (point_count(agent, row["id"]), 3))
        places.append(moved(pose_of(row), shares * row["size"]))
    xyz = moved(np.linalg.inv(body(agent, n) @ mount(agent, "lidar_top", n)), np.concatenate(places))
    points = np.array([(*place, 0.6, 7) for place in xyz], _POINT)
    counts = [(key, point_count(agent, key)) for key in objects(n)["id"] if point_count(agent, key)]
    return points, np.array(counts, OBJECT_POINTS)


def view(agent, n):
    """A camera's labels and mask. Each object is drawn a little smaller than its box."""
    mask, rows = np.zeros((HEIGHT, WIDTH), np.uint16), []
    from_map = np.linalg.inv(body(agent, n) @ mount(agent, "camera_front", n))
    for row in objects(n)[: len(NAMES)]:
        seen = moved(from_map @ pose_of(row), CORNERS * row["size"])
        pixels, drawn = (seen @ K.T)[:, :2] / seen[:, 2:], np.zeros(mask.shape, np.uint8)
        inner = pixels.mean(axis=0) + 0.8 * (pixels - pixels.mean(axis=0))
        cv2.fillConvexPoly(drawn, cv2.convexHull(inner.astype(np.int32)), 1)
        if (is_own := (drawn > 0) & (mask == 0)).any():
            mask[is_own] = len(rows) + 1
            left, top, width, height = cv2.boundingRect(is_own.astype(np.uint8))
            boxes = (left, top, left + width, top + height), (*pixels.min(axis=0), *pixels.max(axis=0))
            facts = (
                is_own.sum(),
                0.15 + 0.1 * row["category"],
                0.25,
                seen[:, 2].mean(),
                row["is_approximate"],
            )
            rows.append((row["id"], row["category"], *boxes, *facts))
    for left, top, right, bottom in IGNORED_BOXES:
        assert not mask[top:bottom, left:right].any()
        mask[top:bottom, left:right] = IGNORED
    return np.array(rows, OBJECT_2D), mask


def image_rgb(agent, n):
    return np.dstack(
        [view(agent, n)[1].astype(np.uint8) * 25, np.full((HEIGHT, WIDTH, 2), (90, n % 200), "u1")]
    )


def _pose_columns(prefix, pose):
    return dict(zip((f"{prefix}_position", f"{prefix}_orientation"), _parts(pose), strict=True))


def _streams(n, version, image_format):
    known = objects(n)[objects(n)["category"] != 8]
    boxes = np.array([(row[0], _OLD_CLASSES[row[1]], *list(row)[2:6]) for row in known], _BOX_3D)
    yield "scene/boxes_3d", {"boxes": boxes}
    yield "scene/labels_3d", {"objects": objects(n)}
    for agent in IDS:
        motion = {"child_frame_id": agent, "twist_linear": (3.0, 4.0, 0.0)}
        yield f"dynamics/{agent}/odometry", {**_pose_columns("pose", body(agent, n)), **motion}
        camera, lidar = (body(agent, n) @ mount(agent, name, n) for name in ("camera_front", "lidar_top"))
        (labels, mask), (points, counts), image = view(agent, n), _cloud(agent, n), image_rgb(agent, n)
        columns = {"image": image}
        if image_format != "raw":
            columns = {f"image_{image_format}": cv2.imencode(f".{image_format}", image[..., ::-1])[1].ravel()}
        yield (
            f"sensors/{agent}/camera_front",
            columns | (_pose_columns("sensor", camera) if version > 1 else {}),
        )
        yield (
            f"sensors/{agent}/lidar_top",
            {"points": points} | (_pose_columns("sensor", lidar) if version > 1 else {}),
        )
        yield f"scene/labels_2d/{agent}/camera_front", {"objects": labels, "mask": mask}
        yield f"scene/labels_lidar/{agent}/lidar_top", {"objects": counts}
        flat = [
            (row["id"], _OLD_CLASSES[row["category"]], row["projected_box_px"], 9)
            for row in labels
            if row["category"] != 8
        ]
        flat += [(IDS[CAR], 6, (0, 0, WIDTH, HEIGHT), 0)] * (agent == CAR)  # a camera sees its own car's box
        yield (
            f"scene/boxes_2d/{agent}/camera_front",
            {"boxes": np.array(flat, _BOX_2D), **_pose_columns("camera", camera)},
        )


def _attributes(version):
    rig = {
        CAR: {"type": "vehicle.tesla.model3", "actor_id": IDS[CAR]},
        DRONE: {"type": "airsim.drone", "actor_id": 3},
    }
    cameras, edges = {}, {}
    for agent in IDS:
        for name, kind in (("camera_front", "camera.rgb"), ("lidar_top", "lidar.ray_cast")):
            position, orientation = (part.tolist() for part in _parts(mount(agent, name, 0)))
            rig[f"{agent}/{name}"] = {"type": f"sensor.{kind}"}
            edges[f"{agent}/{name}"] = {"parent": agent, "position": position, "orientation": orientation}
            edges[f"{agent}/{name}"]["is_fixed"] = (agent, name) != (DRONE, "camera_front")
        lens = {"width": WIDTH, "height": HEIGHT, "K": K.tolist(), "frame": f"{agent}/camera_front"}
        cameras[f"sensors/{agent}/camera_front"] = lens
    result = {"rig": rig, "calibration": {"cameras": cameras, "frames": edges}, "weather": {"wetness": 5.0}}
    if version > 1:
        agents = {CAR: {"kind": "car", "id": IDS[CAR]}, DRONE: {"kind": "drone", "id": IDS[DRONE]}}
        result |= {"categories": NAMES, "agents": agents}
    return {name: json.dumps(value) for name, value in result.items()}


def write(path, ticks=4, version=2, image_format="jpeg", has=lambda stream, n: True):
    """`has` says whether a stream has a sample in the n-th tick."""
    samples = {}
    for n in range(ticks):
        for stream, columns in [("/", {}), *_streams(n, version, image_format)]:
            if stream == "/" or (has(stream, n) and (version > 1 or "labels_" not in stream)):
                index = {"frame": FIRST_TICK + n, "stamp_ns": (FIRST_TICK + n) * STEP_NS}
                samples.setdefault(stream, []).append(index | columns)
    with h5py.File(path, "w") as file:
        file.attrs.update(
            _attributes(version), format="carla_air_ros.record", format_version=version, map="a/Town"
        )
        file["gaps"] = np.empty(0, [("stream", "S1"), ("first_frame", int), ("last_frame", int)])
        for stream, rows in samples.items():
            group = file.require_group(stream)
            group.attrs["several_a_tick"] = False
            for key in rows[0]:
                values = [row[key] for row in rows]
                if key in ("objects", "boxes", "points", "image_jpeg", "image_png"):
                    group[key], group[f"{key}_end"] = (
                        np.concatenate(values),
                        np.cumsum([len(v) for v in values]),
                    )
                else:
                    group[key] = values
    return path
