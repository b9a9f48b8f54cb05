"""What spans the car and the drone: one geometry, CARLA's sensors on the drone, and compressed images."""

import cv2
import numpy as np
import pytest

from support.optics import outside_m, unprojected
from support.ros import coordinates, ns, pixels, xyz
from support.sensor_scene import (
    RIDING,
    on_ground_or_parked,
    set_both_moving,
)
from support.system import CAR, DRONE, moved


def test_a_corner_lands_in_one_place_from_the_drones_depth_and_the_cars_lidar(system):
    heard = [
        system.ros.listen(t)
        for t in (f"{DRONE}/nose/DepthPlanar", f"{DRONE}/nose/DepthPlanar/camera_info", f"{CAR}/lidar")
    ]
    set_both_moving(system)
    depth, info, cloud = system.capture(*heard)
    assert (
        system.ego.get_velocity().length() > 2
        and np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) > 1.5
    )
    seen = unprojected(depth, info).reshape(-1, 3)
    corners = []
    for in_map in (
        moved(system.tree.of(depth), seen[np.isfinite(seen[:, 2])]),
        moved(system.tree.of(cloud), coordinates(cloud)),
    ):
        box = in_map[(np.linalg.norm(in_map[:, :2] - (416, 309.5), axis=1) < 5) & (in_map[:, 2] > 0.5)]
        corners.append(box[np.argmax(box @ (-0.82, -0.3, 0.5))])  # the top corner that faces both
    print(f"the corners are {100 * np.linalg.norm(corners[0] - corners[1]):.1f} cm apart")
    assert np.linalg.norm(corners[0] - corners[1]) < 0.10
    assert outside_m(np.array(corners), system.parked).max() < 0.02


def test_riding_sensors_share_the_cars_tick_and_sit_on_the_drone(system):
    heard = [
        system.ros.listen(t)
        for t in (
            f"{RIDING}/rider/image",
            f"{RIDING}/rider/camera_info",
            f"{RIDING}/puck",
            f"{CAR}/left/image",
        )
    ]
    set_both_moving(system)
    depth, info, cloud, _ = system.capture(*heard)
    seen = unprojected(depth, info).reshape(-1, 3)
    on_ground_or_parked(system, moved(system.tree.of(depth), seen[seen[:, 2] < 30]))
    on_ground_or_parked(system, moved(system.tree.of(cloud), coordinates(cloud)))
    stamps = [ns(t) for m in system.tree.moving for t in m.transforms if t.child_frame_id == "SimpleFlight"]
    assert len(stamps) == len(set(stamps))  # one node alone sends the drone's edge


def test_a_riding_lidar_joins_no_slices_from_before_a_teleport(system):
    clouds = system.ros.listen(f"{RIDING}/slow_puck")
    for _ in range(3):
        system.place("SimpleFlight", (405, 300, 4))
        system.step(5)
        system.place("SimpleFlight", (405, 300, 9))
        moved_ns = system.now_ns()
        system.step(8)
        system.ros.wait(lambda t=moved_ns: ns(clouds[-1]) > t)
    assert all(np.ptp(coordinates(cloud)[coordinates(cloud)[:, 0] < -8, 2]) < 1.5 for cloud in clouds)


@pytest.mark.parametrize(
    "topic",
    [f"{CAR}/left/image", f"{CAR}/instance_segmentation/image", f"{CAR}/depth/image", f"{DRONE}/nose/Scene"],
)
def test_compressed_images_decode_to_the_raw_ones(system, topic):
    raw, packed = system.capture(system.ros.listen(topic), system.ros.listen(f"{topic}/compressed"))
    decoded = cv2.imdecode(np.frombuffer(packed.data, np.uint8), cv2.IMREAD_UNCHANGED).astype(float)
    assert packed.header == raw.header and len(packed.data) < len(raw.data) / 3
    if "depth" in topic:
        assert decoded == pytest.approx(np.where(pixels(raw) < 65.5355, 1000 * pixels(raw), 0), abs=0.51)
    else:
        assert np.abs(decoded - pixels(raw)[..., :3]).mean() <= (2 if "jpeg" in packed.format else 0)
