"""Finds out which agents a recording has, with which sensors, poses and labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import h5py
import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.labels.schema import drone_id
from carla_air_ros.names import MAP, longest_prefix
from carla_air_ros.tools.export.inputs import safe_names
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.record.reader import BOXES_3D, LABELS_3D

STANDALONE = "standalone"  # the kind of an agent that is only a sensor, such as a camera on a pole
_KINDS = {"vehicle": "car", "walker": "walker", "airsim": "drone"}
_SAME_TIME_NS = 1_000_000
_SIDES = ("front", "right", "left", "back")  # OPV2V's order


class PoseSource(NamedTuple):
    """Where a frame's pose in `map` is stored: a pose in two columns of a stream, and an offset from it."""

    stream: str | None  # without one, the offset is the pose
    prefix: str = ""
    offset: Pose = Pose()

    def moved(self, offset: Pose) -> "PoseSource":
        return self._replace(offset=frames.compose(self.offset, offset))

    def pose_in(self, sample: dict[str, Any]) -> Pose:
        if self.stream is None:
            return self.offset
        parts = (tuple(sample[self.stream][f"{self.prefix}_{part}"].tolist()) for part in Pose._fields)
        return frames.compose(Pose(*parts), self.offset)  # type: ignore[arg-type]


@dataclass(eq=False)
class Sensor:
    """A colour camera or a lidar."""

    stream: str
    id: str  # on its agent
    lens: dict[str, Any]  # a camera's calibration; a lidar's is empty
    mount: Pose | None = None  # on its agent, if that is fixed
    pose: PoseSource = PoseSource(None)
    labels: str | None = None  # the stream of what it really sees
    projections: str | None = None  # the stream of a camera's projected boxes
    ticks: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # with a sample, a pose and labels
    older_ticks: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # with an earlier tick's sample
    name: str = ""  # safe in a path, and unique on its agent

    @property
    def path(self) -> str:
        return self.stream.removeprefix("sensors/")


@dataclass(eq=False)
class Agent:
    """A vehicle that carries sensors, or a sensor that stands alone."""

    path: str
    kind: str
    id: int  # in the label tables
    odometry: str | None = None
    pose: PoseSource = PoseSource(None)
    sensors: list[Sensor] = field(default_factory=list)  # the best lidar is first, and the cameras are last
    name: str = ""  # safe in a path, and unique

    @property
    def cameras(self) -> list[Sensor]:
        return [sensor for sensor in self.sensors if sensor.lens]

    @property
    def lidars(self) -> list[Sensor]:
        return [sensor for sensor in self.sensors if not sensor.lens]


class Survey:
    """Reads the layout of a recording. `note` is told what cannot be used, and why."""

    def __init__(self, dataset: Dataset, file: h5py.File, note: Callable[[str], None]) -> None:
        self._dataset, self._file, self._note = dataset, file, note
        self._streams = {name for name in dataset.streams if len(dataset.frames_of(name))}
        self._rig = dataset.attributes["rig"]
        self._calibration = dataset.attributes.get("calibration", {"cameras": {}, "frames": {}})
        self.objects_stream = next((name for name in (LABELS_3D, BOXES_3D) if name in self._streams), None)

    def _vehicles(self) -> dict[str, Agent]:
        found = {}
        for stream in self._dataset.streams:  # format 1 names the further drones nowhere else
            if match := re.fullmatch("dynamics/(.+)/odom_local_ned", stream):
                found[match[1]] = Agent(match[1], "drone", drone_id(match[1]))
        for path, entry in self._rig.items():
            if kind := _KINDS.get(entry["type"].partition(".")[0]):
                found[path] = Agent(path, kind, drone_id(path) if kind == "drone" else entry["actor_id"])
        for path, entry in self._dataset.attributes.get("agents", {}).items():
            found[path] = Agent(path, entry["kind"], entry["id"])
        return found

    def _sensor(self, stream: str) -> Sensor | None:
        path, group = stream.removeprefix("sensors/"), self._file[stream]
        type_id = self._rig.get(path, {}).get("type", "")  # AirSim's sensors are not in the rig
        is_camera = type_id.startswith("sensor.camera.rgb") if type_id else stream.endswith("/Scene")
        is_lidar = type_id.startswith("sensor.lidar.") if type_id else "/lidar/" in stream
        if not (is_camera or is_lidar):
            return None
        if stream not in self._streams:
            self._note(f"{path} is left out, because it has no sample")
        elif is_lidar and "points" in group:
            return Sensor(stream, path, {})
        elif is_camera:
            lens = self._calibration["cameras"].get(stream)
            if lens and lens.get("distortion_model", "plumb_bob") == "plumb_bob":
                return Sensor(stream, path, lens)
            self._note(f"{path} is left out, because it has no pinhole calibration")
        return None

    def _rank(self, sensor: Sensor) -> tuple[Any, ...]:
        words = re.findall("[a-z]+", sensor.id.lower())
        if sensor.lens:
            side = next((number for number, name in enumerate(_SIDES) if name in words), len(_SIDES))
            return (1, sensor.labels is None, side, sensor.id)
        has_intensity = "intensity" in self._file[sensor.stream]["points"].dtype.names
        return (0, not has_intensity, "top" not in words, sensor.id)

    def _fixed_chain(self, frame: str) -> tuple[str, Pose]:
        """The highest frame to which a frame is fixed, and its pose there."""
        edges, pose = self._calibration["frames"], Pose()
        for _ in edges:
            if frame not in edges or not (edge := edges[frame])["is_fixed"]:
                break
            pose = frames.compose(Pose(tuple(edge["position"]), tuple(edge["orientation"])), pose)
            frame = edge["parent"]
        return frame, pose

    def _stored_pose(self, sensor: Sensor) -> PoseSource | None:
        if "sensor_position" in self._file[sensor.stream]:
            return PoseSource(sensor.stream, "sensor")
        return PoseSource(sensor.projections, "camera") if sensor.projections else None

    def _find_poses(self, agent: Agent) -> None:
        """Format 1 stores only the cameras' poses, so a lidar's follows from its mount."""
        body_frame = agent.path
        if agent.odometry:
            body_frame = self._file[agent.odometry]["child_frame_id"].asstr()[0]
        sources: dict[Sensor, PoseSource | None] = {}
        for sensor in agent.sensors:
            sources[sensor], path = self._stored_pose(sensor), sensor.path
            frame = sensor.lens["frame"] if sensor.lens else path
            if path not in self._rig and not sensor.lens:  # AirSim's lidar
                frame = f"{agent.path}/{path.rpartition('/')[2]}"
            root, pose = self._fixed_chain(frame)
            if root == body_frame and agent.kind != STANDALONE:
                sensor.mount = pose
            elif agent.kind == STANDALONE and root == MAP:
                sources[sensor] = sources[sensor] or PoseSource(None, offset=pose)
        body, is_true_body = PoseSource(agent.odometry, "pose") if agent.odometry else None, True
        for sensor in sorted(agent.sensors, key=lambda sensor: sensor.mount is None):
            if body is None and (source := sources[sensor]):  # if no mount is known, the sensor is the body
                mount = frames.OPTICAL_IN_LINK if sensor.lens else Pose()
                body = source.moved(frames.relative(sensor.mount or mount, Pose()))
                is_true_body = sensor.mount is not None
        for sensor, source in sources.items():
            if source is None and body and sensor.mount and is_true_body:
                source = body.moved(sensor.mount)
            if source is None or body is None:
                self._note(f"{sensor.path} is left out, because the recording lacks its pose")
                agent.sensors.remove(sensor)
            else:
                sensor.pose, agent.pose = source, body

    def _ticks_of(self, source: PoseSource) -> np.ndarray:
        if source.stream is None:
            return self._dataset.frames
        is_known = np.isfinite(self._file[source.stream][f"{source.prefix}_position"][:, 0])
        return self._dataset.frames_of(source.stream)[is_known]

    def _find_ticks(self, agent: Agent) -> None:
        for sensor in list(agent.sensors):
            ticks, needed = self._dataset.frames, (self.objects_stream, sensor.labels or sensor.projections)
            for stream in filter(None, (sensor.stream, *needed)):
                ticks = np.intersect1d(ticks, self._dataset.frames_of(stream))
            for source in (agent.pose, sensor.pose):
                ticks = np.intersect1d(ticks, self._ticks_of(source))
            sensor.ticks, total = ticks, len(self._dataset.frames_of(sensor.stream))
            if len(ticks) < total:
                lost = f"{total - len(ticks)} of the {total} samples of {sensor.path}"
                self._note(f"{lost} are left out, because their ticks lack labels or a pose")
            if not len(ticks):
                agent.sensors.remove(sensor)
            elif self._dataset.attributes["every"] > 1:  # a slow sensor's sample goes to the next kept tick
                own = self._dataset.frames_of(sensor.stream)
                tick_ns = np.interp(own, self._dataset.frames, self._file["stamp_ns"][:])
                sensor.older_ticks = own[self._file[sensor.stream]["stamp_ns"][:] < tick_ns - _SAME_TIME_NS]

    def _stream_of(self, sensor: Sensor, group: str) -> str | None:
        name = sensor.stream.replace("sensors", f"scene/{group}", 1)
        return name if name in self._streams else None

    def agents(self, chosen: re.Pattern | None) -> list[Agent]:
        """The agents that have a sensor to export, in the order of their ids."""
        agents = self._vehicles()
        for stream in sorted(name for name in self._dataset.streams if name.startswith("sensors/")):
            path = stream.removeprefix("sensors/")
            if (chosen and not chosen.fullmatch(path)) or not (sensor := self._sensor(stream)):
                continue
            owner = longest_prefix(path, agents) or path
            agent = agents.setdefault(owner, Agent(owner, STANDALONE, drone_id(owner)))
            sensor.id = path.removeprefix(f"{owner}/")
            sensor.labels = self._stream_of(sensor, "labels_2d" if sensor.lens else "labels_lidar")
            sensor.projections = self._stream_of(sensor, "boxes_2d")
            agent.sensors.append(sensor)
        for agent in agents.values():
            own = (name for name in sorted(self._streams) if name.startswith(f"dynamics/{agent.path}/"))
            for name in own:
                is_in_map = "pose_position" in self._file[name] and not name.endswith("/odom_local_ned")
                is_own = longest_prefix(name.removeprefix("dynamics/"), agents) == agent.path
                if is_in_map and is_own and not agent.odometry:
                    agent.odometry = name
            agent.sensors.sort(key=self._rank)
            self._find_poses(agent)
            self._find_ticks(agent)
            for sensor, name in zip(agent.sensors, safe_names(s.id for s in agent.sensors), strict=True):
                sensor.name = name
        found = sorted((a for a in agents.values() if a.sensors), key=lambda a: (a.kind == STANDALONE, a.id))
        for agent, name in zip(found, safe_names(agent.path for agent in found), strict=True):
            agent.name = name
        return found

    def area_m(self, agents: list[Agent]) -> np.ndarray:
        """The lowest and the highest x and y in `map` that the agents reach, apart from their mounts."""
        bounds = []
        for source in (agent.pose for agent in agents):
            xy = np.array([source.offset.position[:2]])
            if source.stream:
                xy = self._file[source.stream][f"{source.prefix}_position"][:, :2]
            bounds += [np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)]
        return np.array([np.min(bounds, axis=0), np.max(bounds, axis=0)])
