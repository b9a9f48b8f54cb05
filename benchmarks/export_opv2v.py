"""Read an OPV2V export as OpenCOOD's documents describe it, and check its geometry.

Each box must hold the stated points of its agent's lidar, and must project over the recorded visible pixels.
"""

import sys

import numpy as np
import yaml
from export_common import (
    CLEARANCE_M,
    MARGIN_M,
    Recordings,
    count_points,
    overhang_px,
    parser,
    report_cover,
    report_points,
)
from scipy.spatial.transform import Rotation

CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


def to_world(pose):
    """CARLA turns by roll, pitch and yaw in that order. Its roll and pitch go against the right-hand rule."""
    x, y, z, roll, yaw, pitch = pose
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", (-roll, -pitch, yaw), degrees=True).as_matrix()
    matrix[:3, 3] = x, y, z
    return matrix


def read_cloud(path):
    """Rows of x, y, z and intensity."""
    data = path.read_bytes().partition(b"DATA binary\n")[2]
    points = np.frombuffer(data, [("xyz", "<f4", 3), ("bgra", "u1", 4)])
    return np.column_stack([points["xyz"], points["bgra"][:, 2] / 255])


def moved(matrix, points):
    return matrix[:3, :3] @ points + matrix[:3, 3:]


def check_sample(path, agent, tick, content, readers):
    """The stated and counted points of each box, the visible boxes' overhangs, and the boxes' ids."""
    to_world, read_cloud = readers
    points, from_world = (
        read_cloud(path.with_suffix(".pcd"))[:, :3].T,
        np.linalg.inv(to_world(content["lidar_pose"])),
    )
    stated, insides, cover, corners = [], [], [], {}
    for key, box in {**content["vehicles"], **content["walkers"], **content["drones"]}.items():
        to_lidar = from_world @ to_world([*np.add(box["location"], box["center"]), *box["angle"]])
        local, halves = moved(np.linalg.inv(to_lidar), points), np.array(box["extent"])
        insides.append(
            (np.abs(local.T) <= halves + MARGIN_M).all(axis=1) & (local[2] >= CLEARANCE_M - halves[2])
        )
        stated.append(box["points"])
        corners[key] = moved(to_lidar, (CORNERS * box["extent"]).T)
    for name in (name for name in agent if name.startswith("camera")):
        camera = content[name]
        assert np.allclose(
            np.linalg.inv(from_world @ to_world(camera["cords"])), camera["extrinsic"], atol=1e-4
        )
        for label in tick.get(f"scene/labels_2d/{agent[name]}", {}).get("objects", ()):
            if label["id"] in corners:
                forward, right, up = moved(np.array(camera["extrinsic"]), corners[label["id"]])
                if forward.min() > 0.1:
                    pixels = np.array(camera["intrinsic"]) @ [right, -up, forward] / forward
                    cover.append(overhang_px(pixels[:2], label["visible_box_px"]))
    return count_points(stated, insides), cover, set(corners)


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--opencood", metavar="FOLDER", help="use the readers in this checkout of OpenCOOD"
    )
    options, readers = arguments.parse_args(), (to_world, read_cloud)
    if options.opencood:
        sys.path.append(options.opencood)
        from opencood.utils import pcd_utils, transformation_utils

        readers = (transformation_utils.x_to_world, lambda path: pcd_utils.pcd_to_np(str(path)))
    recordings, counts, cover, complete = Recordings(options), [], [], []
    for protocol in sorted(options.export.glob("*/*/data_protocol.yaml")):
        agents = yaml.safe_load(protocol.read_text())["agents"]
        for path in sorted(protocol.parent.glob("*/*.yaml"), key=lambda path: path.name):
            content = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            agent, tick = (
                agents[int(path.parent.name)],
                recordings.tick(protocol.parent.name, content["frame"]),
            )
            own_counts, own_cover, ids = check_sample(path, agent, tick, content, readers)
            counts, cover = counts + own_counts, cover + own_cover
            hit = tick[f"scene/labels_lidar/{agent['lidar']}"]["objects"]["id"]
            complete.append(ids == set(hit.tolist()) - {int(path.parent.name)})
    print(f"| clouds whose boxes are the objects that the lidar hit | {sum(complete)} of {len(complete)} |")
    return 0 if all([report_points(counts), report_cover(cover), *complete]) else 1


if __name__ == "__main__":
    sys.exit(main())
