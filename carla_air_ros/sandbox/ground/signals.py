"""Traffic lights that take turns at each junction, and what they and speed limits tell each vehicle."""

import numpy as np

from ..pose import Array, angles_deg, make_pose
from ..scene.level import Level
from ..scene.mesh import Tag
from ..scene.roads import Signal
from ..scene.scenery import Piece
from .actors import Actor, Description
from .vehicle import Vehicle

RED, YELLOW, GREEN = 0, 1, 2
_TRIGGER_M = (-10.0, -1.0)  # where a vehicle's middle is "at" a signal, measured from the stop line


class TrafficLight(Actor):
    """One traffic light, with its timings and its trigger volume."""

    def __init__(self, signal: Signal, head: Piece, group: "Group") -> None:
        super().__init__(Description("traffic.traffic_light"), head.pose @ make_pose((0, 0, -4.0), yaw=90))
        self.opendrive_id, self.head, self.group = signal.opendrive_id, head, group
        self.tag, self.state = Tag.TRAFFIC_LIGHT, RED
        self.seconds = {GREEN: 10.0, YELLOW: 3.0, RED: 2.0}
        self.pole_index = len(group.lights)
        group.lights.append(self)
        # A light's box is the trigger volume of its first lane alone, which lies across the pole's own x.
        *stop, yaw_deg = signal.stops[0]
        box = np.linalg.inv(self.pose) @ make_pose(stop, yaw=yaw_deg) @ make_pose((-3.0, 0, 0))
        self.box_centre, self.box_angles_deg = box[:3, 3], angles_deg(box)
        self.box_half = np.array([1.5, signal.first_width_m / 4, 1.0])


class Group:
    """The traffic lights of one junction. One at a time cycles through its colours; the others are red."""

    def __init__(self) -> None:
        self.lights: list[TrafficLight] = []
        self.frozen = False
        self.elapsed_s, self._turn, self._phase = 0.0, 0, GREEN

    def reset(self) -> None:
        self.elapsed_s, self._turn, self._phase = 0.0, 0, GREEN
        self._show()

    def _show(self) -> None:
        for light in self.lights:
            light.state = self._phase if light.pole_index == self._turn else RED

    def step(self, dt: float) -> None:
        if self.frozen:
            return
        self.elapsed_s += dt
        if self.elapsed_s >= self.lights[self._turn].seconds[self._phase]:
            if self._phase == RED:
                self._turn = (self._turn + 1) % len(self.lights)
            self.elapsed_s, self._phase = 0.0, (self._phase - 1) % 3
            self._show()


class Signals:
    """All traffic lights and speed limits of a level."""

    def __init__(self, level: Level) -> None:
        self.lights: list[TrafficLight] = []
        self.groups: dict[str, Group] = {}
        self._meanings: list[TrafficLight | float] = []
        stops = []
        for signal in level.roads.signals:
            if signal.speed_limit_kmh is None:
                group = self.groups.setdefault(signal.junction, Group())
                self.lights.append(TrafficLight(signal, level.scenery.heads[len(self.lights)], group))
            meaning = self.lights[-1] if signal.speed_limit_kmh is None else signal.speed_limit_kmh
            self._meanings += [meaning] * len(signal.stops)
            stops += signal.stops
        self._x, self._y, self._z, yaw_deg = np.array(stops).reshape(-1, 4).T
        self._cos, self._sin = np.cos(np.radians(yaw_deg)), np.sin(np.radians(yaw_deg))
        for group in self.groups.values():
            group.reset()

    def step(self, dt: float, vehicles: list[Vehicle]) -> None:
        for group in self.groups.values():
            group.step(dt)
        for vehicle in vehicles:
            vehicle.light_id, vehicle.light_state = 0, GREEN
        if not vehicles:
            return
        for number, stop in np.argwhere(self._triggers(np.array([vehicle.pose for vehicle in vehicles]))):
            vehicle, meaning = vehicles[number], self._meanings[stop]
            if isinstance(meaning, TrafficLight):
                vehicle.light_id, vehicle.light_state = meaning.id, meaning.state
            else:
                vehicle.speed_limit_kmh = meaning

    def _triggers(self, poses: Array) -> Array:
        x, y, z = poses[:, 0, 3:] - self._x, poses[:, 1, 3:] - self._y, poses[:, 2, 3:] - self._z
        along, across = x * self._cos + y * self._sin, y * self._cos - x * self._sin
        facing = poses[:, 0, :1] * self._cos + poses[:, 1, :1] * self._sin > 0.5
        return facing & (along > _TRIGGER_M[0]) & (along < _TRIGGER_M[1]) & (abs(across) < 1.9) & (abs(z) < 3)
