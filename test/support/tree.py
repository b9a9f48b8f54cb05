"""The TF tree, as a test receives it."""

import numpy as np

from support import tf2_oracle
from support.ros import ns, xyz
from support.system import matrix


class Tree:
    """Looks up transforms at exactly the stamps that were sent. `by_tf2` also interpolates."""

    def __init__(self, ros, namespace=""):
        self._ros = ros
        self.moving, self.static = ros.listen(f"{namespace}/tf"), ros.listen(f"{namespace}/tf_static")

    def _edges(self, heard):
        return [transform for message in heard for transform in message.transforms]

    @property
    def parents(self):
        """The parents of each frame. In a tree, each frame has one."""
        parents = {}
        for edge in self._edges([*self.static, *self.moving]):
            parents.setdefault(edge.child_frame_id, set()).add(edge.header.frame_id)
        return parents

    def _find(self, frame, stamp_ns):
        edges = {edge.child_frame_id: edge for edge in self._edges(self.static)}
        edges |= {edge.child_frame_id: edge for edge in self._edges(self.moving) if ns(edge) == stamp_ns}
        pose = np.eye(4)
        while frame in edges:
            pose, frame = matrix(edges[frame].transform) @ pose, edges[frame].header.frame_id
        return [pose] if frame == "map" else None

    def in_map(self, frame, stamp_ns):
        return self._ros.wait(lambda: self._find(frame, stamp_ns))[0]

    def of(self, message):
        return self.in_map(message.header.frame_id, ns(message))

    def by_tf2(self, queries, until_ns=np.inf):
        """Each query is a frame and a stamp. Only transforms up to `until_ns` are given to tf2."""

        def plain(edge, stamp_ns):
            q = edge.transform.rotation
            pose = xyz(edge.transform.translation), (q.x, q.y, q.z, q.w)
            return (edge.header.frame_id, edge.child_frame_id, stamp_ns, *pose)

        transforms = [plain(edge, None) for edge in self._edges(self.static)]
        transforms += [plain(edge, ns(edge)) for edge in self._edges(self.moving) if ns(edge) <= until_ns]
        return tf2_oracle.lookup(transforms, [("map", frame, stamp_ns) for frame, stamp_ns in queries])
