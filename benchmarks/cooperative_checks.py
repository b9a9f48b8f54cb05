"""The checks of a cooperative recording. They use no code of `labels/` or `frames`, so no error can cancel.

Each check takes the samples one by one, and then gives its facts: a sentence, and whether it holds.
"""

import collections
import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

COLOUR, DEPTH, LIDAR, SEMANTIC_LIDAR = "camera_front", "depth_front", "lidar_top", "semantic_lidar_top"
SKIN_M = 0.03  # a point on a box's face is inside it or outside it by rounding
LEAST_SHARE, MOST_WALL_M = 0.99, 0.10
BUILDING_TAG = 3
BODY_TAGS = range(12, 20)  # CARLA's classes from the pedestrian to the bicycle


def in_map(sensor, xyz):
    """Points of a sensor's frame, moved by the pose that is stored with its sample."""
    return xyz @ Rotation.from_quat(sensor["sensor_orientation"]).as_matrix().T + sensor["sensor_position"]


def cloud_in_map(sensor):
    return in_map(sensor, np.stack([sensor["points"][axis] for axis in "xyz"], axis=1))


def pixels_in_map(sensor, k, rows, columns):
    rays = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))], axis=1) @ np.linalg.inv(k).T
    return in_map(sensor, rays * sensor["image"][rows, columns, None])


def in_box(box, points):
    """The points in the axes of a labelled box, from its middle."""
    return (points - box["centre"]) @ Rotation.from_quat(box["orientation"]).as_matrix()


def is_inside(box, points):
    return (np.abs(in_box(box, points)) <= box["size"] / 2 + SKIN_M).all(axis=1)


def share_fact(part, whole, text):
    return f"{part / max(whole, 1):.3%} of {whole:,} {text}", whole > 0 and part >= LEAST_SHARE * whole


class Check:
    """What every check knows of the recording."""

    def __init__(self, dataset):
        self.dataset, self.agents = dataset, dataset.attributes["agents"]
        self.counts = collections.Counter()

    def matrix_k(self, agent):
        return np.array(self.dataset.attributes["calibration"]["cameras"][f"sensors/{agent}/{DEPTH}"]["K"])


class Completeness(Check):
    """Every sensor and every table of labels has a sample with the tick's own stamp."""

    def add(self, sample):
        names = ["scene/labels_3d"]
        for agent in self.agents:
            names += [f"sensors/{agent}/{sensor}" for sensor in (COLOUR, DEPTH, LIDAR, SEMANTIC_LIDAR)]
            names += [f"scene/labels_2d/{agent}/{COLOUR}", f"scene/labels_lidar/{agent}/{LIDAR}"]
            names.append(f"dynamics/{agent}/odometry")
        present = [sample[name] for name in names if name in sample]
        self.counts["due"] += len(names)
        self.counts["good"] += sum(
            each["stamp_ns"] == sample["stamp_ns"] and np.isfinite(each.get("sensor_position", 0.0)).all()
            for each in present
        )
        if len(present) < len(names):
            return False
        # The other checks prove the poses of the depth camera and of the semantic lidar.
        for agent, pair in itertools.product(self.agents, ((COLOUR, DEPTH), (LIDAR, SEMANTIC_LIDAR))):
            a, b = (in_map(sample[f"sensors/{agent}/{sensor}"], 100 * np.eye(3)) for sensor in pair)
            self.counts["apart"] += not np.allclose(a, b, rtol=0, atol=0.01)
        return True

    def facts(self):
        dataset, due, missing = self.dataset, self.counts["due"], self.counts["due"] - self.counts["good"]
        every = dataset.attributes["every"]
        yield f"{len(dataset):,} ticks, {every} steps apart", bool((np.diff(dataset.frames) == every).all())
        text = f"{missing} of {due:,} samples are missing, late or without a pose; {len(dataset.gaps)} gaps"
        yield text, not (missing or dataset.gaps)
        yield (
            f"{self.counts['apart']} poses differ between two sensors of one mount",
            not self.counts["apart"],
        )


class VisibleBoxes(Check):
    """Each 2D box is the bounds of its mask, and the mask's pixels lie in that object's 3D box."""

    def add(self, sample):
        boxes = {box["id"]: box for box in sample["scene/labels_3d"]["objects"]}
        for agent in self.agents:
            labels, k = sample[f"scene/labels_2d/{agent}/{COLOUR}"], self.matrix_k(agent)
            all_rows, all_columns = np.nonzero(labels["mask"])
            values = labels["mask"][all_rows, all_columns]
            for value, label in enumerate(labels["objects"], 1):
                rows, columns = all_rows[values == value], all_columns[values == value]
                self.counts.update(("boxes", self.dataset.attributes["categories"][label["category"]]))
                if not len(rows):
                    self.counts["empty"] += 1
                    continue
                bounds = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
                is_tight = tuple(label["visible_box_px"]) == bounds and label["visible_px"] == len(rows)
                points = pixels_in_map(sample[f"sensors/{agent}/{DEPTH}"], k, rows, columns)
                inside = int(is_inside(boxes[label["id"]], points).sum())
                self.counts.update(loose=int(not is_tight), pixels=len(rows), inside=inside)

    def facts(self):
        counts = self.counts
        kinds = ", ".join(f"{counts[n]:,} {n}" for n in self.dataset.attributes["categories"] if counts[n])
        yield f"{counts['boxes']:,} visible boxes: {kinds}", counts["boxes"] > 0
        yield (
            f"{counts['empty']} are empty, and {counts['loose']} are not tight",
            not counts["empty"] + counts["loose"],
        )
        yield share_fact(counts["inside"], counts["pixels"], "masked pixels lie in their object's 3D box")


class LidarIds(Check):
    """The 3D boxes hold the points to which the semantic lidar gives their actor's id, and no others.

    The lidar gives no id to scenery, and none of a label to a drone.
    """

    def add(self, sample):
        boxes = sample["scene/labels_3d"]["objects"]
        drone = self.dataset.attributes["categories"].index("drone")
        boxes = boxes[~boxes["is_scenery"] & (boxes["category"] != drone)]
        for agent in self.agents:
            sensor = sample[f"sensors/{agent}/{SEMANTIC_LIDAR}"]
            points, ids = cloud_in_map(sensor), sensor["points"]["ObjIdx"]
            is_actor = np.isin(sensor["points"]["ObjTag"], BODY_TAGS) & (ids != 0)
            self.counts["of actors"] += int(is_actor.sum())  # those of an actor without a box count too
            order = np.argsort(points[:, 0])
            points, ids, is_actor = points[order], ids[order], is_actor[order]
            for box in boxes:
                reach_m = np.linalg.norm(box["size"]) / 2 + SKIN_M
                near = slice(*np.searchsorted(points[:, 0], box["centre"][0] + np.array([-reach_m, reach_m])))
                inside, is_own = is_inside(box, points[near]), ids[near] == box["id"]
                self.counts["in own box"] += int((inside & is_own & is_actor[near]).sum())
                # The road that a body stands on touches its box.
                inside &= in_box(box, points[near])[:, 2] > SKIN_M - box["size"][2] / 2
                self.counts.update(
                    {"in boxes": int(inside.sum()), "with its id": int((inside & is_own).sum())}
                )

    def facts(self):
        counts = self.counts
        yield share_fact(
            counts["in own box"], counts["of actors"], "points of actors lie in their actor's box"
        )
        yield share_fact(counts["with its id"], counts["in boxes"], "points in a box have that actor's id")


class Building(NamedTuple):
    """A building's true box in `map`. The columns of `axes` are its own axes."""

    centre: np.ndarray
    axes: np.ndarray
    half_m: np.ndarray


def buildings_of(world):
    """Ask a CARLA world itself, and not the bridge. `map` is CARLA's world with y negated."""
    import carla

    mirror, found = np.diag([1.0, -1.0, 1.0]), []
    for box in world.get_level_bbs(carla.CityObjectLabel.Buildings):
        matrix = np.array(carla.Transform(box.location, box.rotation).get_matrix())
        half_m = np.array([box.extent.x, box.extent.y, box.extent.z])
        found.append(Building(mirror @ matrix[:3, 3], mirror @ matrix[:3, :3] @ mirror, half_m))
    return found


class Walls(Check):
    """Planes that are fitted to one wall, from each agent's depth image and semantic lidar, agree.

    A plane is compared at the four corners of the whole wall, also if the sensor saw only a part of it.
    """

    GATE_M, INSET_M, RANGE_M = 0.5, 0.7, 60.0  # points further from a wall's plane or edges are not its own
    HEDGE_M = 3.2  # a depth image has no classes, and lower down it may show more of a hedge than of the wall
    LEAST_POINTS, LEAST_SPREAD_M, MOST_PIXELS = 30, 0.5, 20_000

    def __init__(self, dataset, buildings):
        super().__init__(dataset)
        self.buildings = buildings
        self.fits = collections.defaultdict(list)  # by wall: the agent, the tick, and the corners' offsets
        self.tilts_deg, self.speeds_m_s = [], []

    def _corners_m(self, across, out_m, half_m):
        """Fit `out_m` as a plane over `across`, without outliers such as a tree before the wall."""
        terms, residuals_m = np.column_stack([across, np.ones(len(out_m))]), np.abs(out_m - np.median(out_m))
        for _ in range(4):
            kept = residuals_m <= max(3 * np.median(residuals_m), 0.002)
            if (
                kept.sum() < self.LEAST_POINTS
                or np.linalg.eigvalsh(np.cov(across[kept].T))[0] < self.LEAST_SPREAD_M**2
            ):
                return None
            plane = np.linalg.lstsq(terms[kept], out_m[kept], rcond=None)[0]
            residuals_m = np.abs(out_m - terms @ plane)
        return np.array(list(itertools.product(*np.outer(half_m, (-1, 1)), [1.0]))) @ plane

    def _fit(self, agent, frame, origin, points, lowest_m):
        points = points[np.linalg.norm(points - origin, axis=1) < self.RANGE_M]
        points = points[np.argsort(points[:, 0])]
        for number, (centre, axes, half_m) in enumerate(self.buildings):
            if np.linalg.norm(centre - origin) > self.RANGE_M:
                continue
            reach_m = np.hypot(*half_m[:2]) + self.GATE_M
            near = slice(*np.searchsorted(points[:, 0], (centre[0] - reach_m, centre[0] + reach_m)))
            local, eye = (points[near] - centre) @ axes, (origin - centre) @ axes
            for axis in (0, 1):  # of each pair of walls, the one that faces the sensor
                side, others = np.sign(eye[axis]), [1 - axis, 2]
                out_m = side * local[:, axis] - half_m[axis]
                is_on = (np.abs(out_m) < self.GATE_M) & (local[:, 2] + half_m[2] > lowest_m)
                across, out_m = local[is_on][:, others], out_m[is_on]
                is_on = (np.abs(across) < half_m[others] - self.INSET_M).all(axis=1)
                if is_on.sum() < self.LEAST_POINTS or abs(eye[axis]) < half_m[axis] + self.GATE_M:
                    continue
                if (corners_m := self._corners_m(across[is_on], out_m[is_on], half_m[others])) is not None:
                    self.fits[number, axis, side].append((agent, frame, corners_m))

    def add(self, sample):
        for agent, entry in self.agents.items():
            depth, lidar = sample[f"sensors/{agent}/{DEPTH}"], sample[f"sensors/{agent}/{SEMANTIC_LIDAR}"]
            stride = int(np.ceil(np.sqrt(depth["image"].size / self.MOST_PIXELS)))
            rows, columns = stride * np.array(np.nonzero(depth["image"][::stride, ::stride] < self.RANGE_M))
            pixels = pixels_in_map(depth, self.matrix_k(agent), rows, columns)
            self._fit(agent, sample["frame"], depth["sensor_position"], pixels, self.HEDGE_M)
            on_buildings = cloud_in_map(lidar)[lidar["points"]["ObjTag"] == BUILDING_TAG]
            self._fit(agent, sample["frame"], lidar["sensor_position"], on_buildings, 0.0)
            if entry["kind"] == "drone":
                odometry = sample[f"dynamics/{agent}/odometry"]
                up = Rotation.from_quat(odometry["pose_orientation"]).as_matrix()[2, 2]
                self.tilts_deg.append(np.degrees(np.arccos(min(up, 1.0))))
                self.speeds_m_s.append(np.linalg.norm(odometry["twist_linear"]))

    def _is_shared(self, agents):
        kinds = collections.Counter(self.agents[agent]["kind"] for agent in set(agents))
        return kinds["drone"] >= 2 and kinds["car"] >= 1

    def facts(self):
        shared = [fits for fits in self.fits.values() if self._is_shared(agent for agent, _, _ in fits)]
        at_once = set()
        for fits in shared:
            for frame, group in itertools.groupby(fits, lambda fit: fit[1]):
                at_once |= {frame} if self._is_shared(agent for agent, _, _ in group) else set()
        text = f"{len(shared)} walls were seen by two drones and a car ({sum(map(len, shared)):,} planes)"
        yield f"{text}; in {len(at_once):,} ticks, by all three at once", bool(at_once)
        tilt_deg, speed_m_s = max(self.tilts_deg, default=0.0), max(self.speeds_m_s, default=0.0)
        text = f"the drones tilted by up to {tilt_deg:.1f} degrees, and flew at up to {speed_m_s:.1f} m/s"
        yield text, tilt_deg > 1.0 and speed_m_s > 0.1
        corners_m = [np.array([corners for _, _, corners in fits]) for fits in shared]
        apart_m = max((np.ptp(corners, axis=0).max() for corners in corners_m), default=np.inf)
        off_m = max((np.abs(corners).max() for corners in corners_m), default=np.inf)
        yield f"any two planes of one wall are within {100 * apart_m:.2f} cm", apart_m < MOST_WALL_M
        yield f"every plane is within {100 * off_m:.2f} cm of the wall's true box", off_m < MOST_WALL_M


def examine(dataset, buildings, samples=None):
    """All facts about a recording that has `--depth` and `--semantic-lidar`."""
    completeness, checks = (
        Completeness(dataset),
        [VisibleBoxes(dataset), LidarIds(dataset), Walls(dataset, buildings)],
    )
    for sample in dataset if samples is None else samples:
        for check in checks if completeness.add(sample) else ():
            check.add(sample)
    return [fact for check in (completeness, *checks) for fact in check.facts()]
