"""What hangs over a town's lanes. CARLA-Air lifts a drone on top of anything that it flies under."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import LATCHED, Simulation
from carla_air_ros.ros.fields import pose_of, vector_of

MARGIN_M = 2.0  # kept from an overhang, beside it and above it
UNSURVEYED_HEIGHT_M = 15.0  # where the town's boxes are unknown
TIMEOUT_S = 120.0  # a real town has tens of thousands of boxes
# A building's box would reach over the street wherever the building is not a box.
_CLASSES = ("Poles", "TrafficSigns", "TrafficLight", "Vegetation", "Bridge", "RailTrack")
_CAR_HEIGHT_M = 3.0  # what ends lower stands beside the road, or carries it
_SKY_M = 500.0  # AirSim gives an arbitrary class to a mesh without one, which may be the sky's


class Overhangs:
    """The boxes of a `markers/static` message that may reach over a road, or else all of its boxes."""

    def __init__(self, message: Any, is_every_class: bool = False) -> None:
        edges = [vector_of(point) for m in message.markers if m.ns == "Lanes" for point in m.points]
        self._lane_edges: np.ndarray = np.unique(np.reshape(edges, (-1, 3)).round(1), axis=0)
        self._boxes = []  # centre, axes as rows, half sizes, and the height of the top
        for marker in (
            m for m in message.markers if (m.ns != "Lanes" if is_every_class else m.ns in _CLASSES)
        ):
            pose, half = pose_of(marker.pose), np.abs(vector_of(marker.scale)) / 2
            axes = np.array([frames.rotate(pose.orientation, (x, y, z)) for x, y, z in np.eye(3)])
            if (half_height_m := half @ np.abs(axes[:, 2])) < _SKY_M / 2:
                self._boxes.append((pose.position, axes, half, pose.position[2] + half_height_m))

    @property
    def is_surveyed(self) -> bool:
        """Whether the town's boxes are known. They are not if AirSim has overwritten their classes."""
        return bool(self._boxes)

    @property
    def highest_lane_z_m(self) -> float:
        return float(self._lane_edges[:, 2].max()) if len(self._lane_edges) else 0.0

    def heights_m(self, points: np.ndarray, margin_m: float = MARGIN_M) -> np.ndarray:
        """How far above each point of a road the highest thing ends that is over it or near. 0 is none."""
        heights_m, lowest_m = np.zeros(len(points)), points[:, 2].min(initial=np.inf)
        for centre, axes, half, top_m in self._boxes:
            if top_m > lowest_m + _CAR_HEIGHT_M:
                # Seen from above, each axis of a box bounds its outline. A tilted box is taken too wide.
                sides = axes[:, :2]
                reach_m = np.abs(sides @ sides.T) @ half + margin_m
                is_under = (np.abs((points[:, :2] - centre[:2]) @ sides.T) <= reach_m).all(axis=1)
                heights_m[is_under] = np.maximum(heights_m[is_under], top_m - points[is_under, 2])
        return np.where(heights_m > _CAR_HEIGHT_M, heights_m, 0.0)

    def clear_height_m(self, least_m: float) -> float:
        """A height over the road at which a drone can follow any lane."""
        if not self.is_surveyed:
            return max(least_m, UNSURVEYED_HEIGHT_M)
        return max(least_m, round(float(self.heights_m(self._lane_edges).max(initial=0.0)) + MARGIN_M, 1))

    def clear_z_m(self, way_xy: np.ndarray, least_z_m: float) -> float:
        """The lowest height in `map`, from `least_z_m` up, that keeps the margin above all boxes on a way."""
        base_z_m = least_z_m - MARGIN_M - _CAR_HEIGHT_M
        top_m = self.heights_m(np.column_stack([way_xy, np.full(len(way_xy), base_z_m)])).max()
        return max(least_z_m, base_z_m + float(top_m) + MARGIN_M)


def overhangs_of(simulation: Simulation, is_every_class: bool = False) -> Overhangs:
    """The overhangs of the bridge's town. The `markers` sensor is spawned if the rig lacks it."""
    markers = simulation.world.require_sensor("sensor.pseudo.markers", "markers")
    received = simulation.node.follow(
        f"{markers.prefix}/static", "visualization_msgs/msg/MarkerArray", LATCHED
    )
    return Overhangs(
        simulation.node.wait(lambda: received, "the town's boxes", TIMEOUT_S).pop(), is_every_class
    )
