"""The topics under `carla/occupancy`, which every rig has. A map is made for its first subscriber."""

import array
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.occupancy.grid import MAX_CELLS, Grid
from carla_air_ros.ground.occupancy.lanes import LaneMap, draw_lanes, lane_quads
from carla_air_ros.ground.occupancy.obstacles import Band, Solid, draw_obstacles
from carla_air_ros.ground.occupancy.scenery import scenery_solids
from carla_air_ros.names import MAP
from carla_air_ros.rig.name_table import BRIDGE
from carla_air_ros.rig.reserved_names import OCCUPANCY_TOPICS
from carla_air_ros.ros.publisher import latched_qos

FREE, OCCUPIED = 0, 100
# Short steps that end in a grid and its occupied cells, or in None if no map can be made.
Drawing = Generator[None, None, tuple[Grid, np.ndarray] | None]


class _MapTopic:
    """One latched map, which is made anew when its settings change."""

    def __init__(self, context: GroundContext, topic: str, draw: Callable[..., Drawing]) -> None:
        self._context, self._topic, self._draw = context, topic, draw
        self._settings: tuple[Any, ...] | None = None  # of the map that is made, or is being made
        self._advertise()

    def _advertise(self) -> None:
        self._group = self._context.ros.group("carla")
        self._publisher = self._group.create_publisher(
            self._topic, "nav_msgs/msg/OccupancyGrid", latched_qos(1)
        )

    def update(self, *settings: Any) -> None:
        if self._settings not in (None, settings):
            self._settings = None
            if self._publisher.sent:  # only the end of its publisher takes a latched message back
                self._group.close()
                self._advertise()
        if self._settings is None and self._publisher.has_subscribers:
            self._settings = settings
            self._context.ros.work_queue.add_long_job(self._while_wanted(settings))

    def _while_wanted(self, settings: tuple[Any, ...]) -> Iterator[None]:
        steps = self._make(settings)
        while self._settings is settings and next(steps, StopIteration) is not StopIteration:
            yield

    def _make(self, settings: tuple[Any, ...]) -> Iterator[None]:
        if (drawn := (yield from self._draw(*settings))) is None:
            return
        (grid, is_occupied), stamp = drawn, self._context.tick.stamp
        origin = {"position": (grid.origin_x_m, grid.origin_y_m, 0.0), "orientation": (0, 0, 0, 1)}
        size = {"resolution": grid.resolution_m, "width": grid.width, "height": grid.height}
        cells = np.where(is_occupied, np.int8(OCCUPIED), np.int8(FREE))
        self._publisher.publish(
            {
                "header": {"stamp": stamp, "frame_id": self._group.frame_id(MAP)},
                "info": {"map_load_time": stamp, "origin": origin, **size},
                "data": array.array("b", cells.tobytes()),
            }
        )


class OccupancyPublisher:
    """The publisher of both occupancy maps. Make it after the rig's objects, which go first."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        self._quads: np.ndarray | None = None
        self._lane_map: tuple[float, LaneMap] | None = None  # with the resolution that was asked for
        self._solids: list[Solid] | None = None
        self._topics: list[_MapTopic] = []
        if not all(context.entities.names.claim_topic(topic, BRIDGE) for topic in OCCUPANCY_TOPICS):
            context.ros.log.warn(
                "the topics under carla/occupancy are left out, because an object of the rig has one of "
                "their names. To get the occupancy maps, give that object another id"
            )
            return
        drawings: tuple[Callable[..., Drawing], ...] = (self._draw_lanes, self._draw_obstacles)
        self._topics = [_MapTopic(context, *each) for each in zip(OCCUPANCY_TOPICS, drawings, strict=True)]

    def update(self) -> None:
        """Call this after each tick, and often while no ticks are made."""
        if self._topics:
            (lanes, obstacles), given = self._topics, self._context.parameters
            band = Band(given.occupancy_min_height, given.occupancy_max_height, given.occupancy_for_drone)
            lanes.update(given.occupancy_resolution)
            obstacles.update(given.occupancy_resolution, band)

    def _lanes(self, resolution_m: float) -> Generator[None, None, LaneMap]:
        if self._quads is None:
            self._quads = yield from lane_quads(self._context.connection.map)
        if self._lane_map is None or self._lane_map[0] != resolution_m:
            self._lane_map = resolution_m, (yield from draw_lanes(self._quads, resolution_m))
            if (used_m := self._lane_map[1].grid.resolution_m) != resolution_m:
                self._context.ros.log.warn(
                    f"the occupancy maps have cells of {used_m:g} m, because an occupancy_resolution of "
                    f"{resolution_m:g} m would give this town more than {MAX_CELLS:,} cells"
                )
        return self._lane_map[1]

    def _draw_lanes(self, resolution_m: float) -> Drawing:
        lanes = yield from self._lanes(resolution_m)
        return lanes.grid, ~lanes.is_lane

    def _draw_obstacles(self, resolution_m: float, band: Band) -> Drawing:
        # No error: a user who sets one height after the other passes through this state.
        if band.bottom_m > band.top_m and not band.is_for_drone:
            self._context.ros.log.warn(
                f"carla/occupancy/obstacles is not published while occupancy_min_height ({band.bottom_m:g}) "
                f"is above occupancy_max_height ({band.top_m:g})"
            )
            return None
        lanes = yield from self._lanes(resolution_m)
        if self._solids is None:
            self._solids = yield from scenery_solids(self._context.connection)
        return lanes.grid, (yield from draw_obstacles(lanes, self._solids, band))
