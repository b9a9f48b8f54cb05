"""The check that there is one TF tree, which places every message at its stamp."""

import collections

import numpy as np

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.poses import PoseHistory, is_pose
from carla_air_ros.tools.check.results import FAIL, PASS, SKIP, ErrorCounter, Result, counted, listed
from carla_air_ros.tools.check.window import WindowView

# Topics do not begin and end together, in a recording or in the life of a vehicle.
MARGIN_S = 1.0
ODOMETRY_TOLERANCE_M = 0.5
# REP 105's names: the bridge uses them only for a stack that may bring its own localizer.
LOCALIZED = {"odom", "base_link", "base_footprint"}
_ONE_PUBLISHER = (
    "Let one node publish each frame's transform. `external_frames` makes the bridge leave one out."
)
_RECORD_TF = "Record /tf and /tf_static, and give both nodes the same `frame_renames`."


class TfCheck:
    """Checks that TF is one tree, which places every message at its stamp and agrees with odometry."""

    def __init__(self) -> None:
        self._faults: dict[str, str] = {}  # each with its remedy
        self._frames: set[str] = set()
        self._roots: set[str] = set()
        self._awaiting_localizer: set[str] = set()
        self._stamps = 0
        self._unresolved: collections.Counter[str] = collections.Counter()
        self._against_odometry: dict[str, ErrorCounter] = collections.defaultdict(ErrorCounter)

    def examine(self, view: WindowView) -> None:
        self._frames |= view.tree.frames
        if view.tree.frames:
            self._examine_shape(view)
        for topic, series in view.window.series.items():
            if series.type_name != topics.TIME_REFERENCE:
                for frame in {series.frame, series.child_frame or series.frame}:
                    self._examine_stamps(view, topic, frame, series.stamps_s)
        for topic, series in view.of_type(topics.ODOMETRY).items():
            chain = view.tree.chain(series.child_frame)
            if chain[-1] == view.tree.root_of(series.frame) and not LOCALIZED & set(chain):
                history = PoseHistory(series.frame, series.table)
                by_odometry = view.tree.poses(series.frame, history.times_s) @ history.at(history.times_s)
                apart = (view.tree.poses(series.child_frame, history.times_s) - by_odometry)[:, :3]
                errors_m = np.linalg.norm(apart[:, :, 3:] + apart[:, :, :3], axis=1).max(axis=1)
                self._against_odometry[topic].add(errors_m[np.isfinite(errors_m)], ODOMETRY_TOLERANCE_M)

    def _examine_shape(self, view: WindowView) -> None:
        tree = view.tree
        for parent, child in [
            *view.moving,
            *((history.parent, child) for child, history in view.fixed.items()),
        ]:
            if parent != tree.histories[child].parent:
                parents = listed([parent, tree.histories[child].parent])
                self._faults[f"{child} has two parents: {parents}"] = _ONE_PUBLISHER
        for child, history in tree.histories.items():
            if not is_pose(history.rows).all():
                text = f"the transform to {child} has a NaN, or a quaternion that is not of unit length"
                self._faults[text] = "Fix the node that publishes it; tf2 drops such transforms."
        roots = {tree.root_of(frame) for frame in tree.frames}
        if loops := roots & set(tree.histories):
            self._faults[f"there is a loop through {listed(loops)}"] = _ONE_PUBLISHER
        main = "map" if "map" in roots else min(roots, key=lambda root: (root in LOCALIZED, root))
        self._roots.add(main)
        left_out = {root for root in roots - {main} if root in LOCALIZED}
        self._awaiting_localizer |= left_out
        if apart := roots - {main} - left_out - loops:
            remedy = f"{_RECORD_TF} Run the node that owns each of the `external_frames`."
            self._faults[f"{listed(apart)}: not joined to {main}"] = remedy

    def _examine_stamps(self, view: WindowView, topic: str, frame: str, stamps_s: np.ndarray) -> None:
        if frame not in view.tree.frames:
            self._faults[f"'{frame}', the frame of {topic}, is not in the tree"] = _RECORD_TF
            return
        is_lost, is_excused = np.zeros((2, len(stamps_s)), bool)
        for history in (view.tree.histories[child] for child in view.tree.chain(frame)[:-1]):
            is_unknown = np.isnan(history.at(stamps_s)[:, 0, 0])
            outside_s = np.maximum(history.times_s[0] - stamps_s, stamps_s - history.times_s[-1])
            is_at_an_end = (outside_s > 0) & (outside_s <= MARGIN_S)
            is_lost |= is_unknown & ~is_at_an_end
            is_excused |= is_unknown
        if view.is_first and view.moving and len(view.clock_s):  # a recorder may come to /tf last
            begun_s = min(rows[0][0] for rows in view.moving.values())
            is_lost &= (stamps_s >= begun_s) | (stamps_s < view.clock_s[0] - MARGIN_S)
        if (
            view.is_last and view.moving
        ):  # the transform sent with a slow camera's image may be still on its way
            is_lost &= np.abs(stamps_s - max(rows[-1][0] for rows in view.moving.values())) > MARGIN_S
        self._stamps += int(np.sum(~is_excused))
        self._unresolved[f"{frame} at stamps of {topic}"] += int(is_lost.sum())

    def results(self) -> list[Result]:
        if not self._frames:
            return [Result(FAIL, "tf", "there are no transforms", _RECORD_TF)]
        faults = dict(self._faults)
        for what, count in (+self._unresolved).items():
            remedy = "Set use_sim_time:=true on every node that publishes. A bag needs /tf from start to end."
            faults[f"cannot place {what}, {counted(count, 'time')}"] = remedy
        for topic, counter in self._against_odometry.items():
            if counter.has_failed:
                faults[f"TF and {topic} disagree by {counter.error:.2g} m"] = _ONE_PUBLISHER
        results = [Result(FAIL, "tf", text, remedy) for text, remedy in faults.items()]
        if self._awaiting_localizer:
            text = f"needs the edge to {listed(self._awaiting_localizer)}, which is left to your localizer"
            return [*results, Result(SKIP, "tf", text)]
        if not results and not self._stamps:
            return [Result(SKIP, "tf", "needs stamped messages to place in the tree")]
        text = f"one tree of {len(self._frames)} frames under {listed(self._roots)}, at {self._stamps} stamps"
        return results or [Result(PASS, "tf", text)]
