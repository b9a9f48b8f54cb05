"""The view's TF tree, which never waits, and survives a clock that jumps back."""

import collections
import functools
from collections.abc import Iterable

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.names import MAP
from carla_air_ros.ros.frame_lookup import pose_in_root
from carla_air_ros.tools.view.readers import StampedTransform

TRANSFORMS_KEPT = 40  # of each frame: a cloud arrives some ticks after its transform


class FrameTree:
    """The last transforms of each frame."""

    def __init__(self) -> None:
        self.fixed_frame = MAP  # which the user may have renamed
        self._histories: dict[str, collections.deque[StampedTransform]] = {}

    @property
    def is_filled(self) -> bool:
        """Whether transforms have come for a while, so that a missing one is not merely late."""
        return any(len(history) == TRANSFORMS_KEPT for history in self._histories.values())

    def add(self, transforms: Iterable[StampedTransform]) -> None:
        for transform in transforms:
            history = self._histories.get(transform.child)
            if history is None or transform.stamp_ns <= history[-1].stamp_ns:
                history = self._histories[transform.child] = collections.deque(maxlen=TRANSFORMS_KEPT)
            history.append(transform)

    def _parent_of(self, frame: str, stamp_ns: int | None) -> tuple[str, Pose] | None:
        if (history := self._histories.get(frame)) is None:
            return None
        earlier = (item for item in reversed(history) if stamp_ns is None or item.stamp_ns <= stamp_ns)
        transform = next(earlier, history[0])
        return transform.parent, transform.pose

    def pose(self, frame: str, stamp_ns: int | None = None, parent: str | None = None) -> Pose | None:
        """A frame's pose in `parent`, by default the fixed frame, or None if the two are not connected."""
        parent_of = functools.partial(self._parent_of, stamp_ns=stamp_ns)
        root, in_root = pose_in_root(frame, parent_of)
        parents_root, parent_in_root = pose_in_root(parent or self.fixed_frame, parent_of)
        return frames.relative(parent_in_root, in_root) if root == parents_root else None
