"""The half of tf2_oracle that runs under the system's Python: JSON in on stdin, JSON out on stdout."""

import json
import sys

try:
    import tf2_py
except ModuleNotFoundError:
    sys.exit(3)

import rospy
from geometry_msgs.msg import Quaternion, TransformStamped, Vector3

CACHE_S = 7 * 24 * 3600


def ros_time(stamp_ns):
    return rospy.Time(*divmod(stamp_ns, 10**9))


def add(buffer, parent, child, stamp_ns, translation, rotation):
    message = TransformStamped(child_frame_id=child)
    message.header.frame_id = parent
    message.header.stamp = ros_time(stamp_ns or 0)
    message.transform.translation = Vector3(*map(float, translation))
    message.transform.rotation = Quaternion(*map(float, rotation))
    (buffer.set_transform_static if stamp_ns is None else buffer.set_transform)(message, "test")


def answer(buffer, target, source, stamp_ns):
    try:
        found = buffer.lookup_transform_core(target, source, ros_time(stamp_ns)).transform
    except tf2_py.TransformException as error:
        return str(error)
    t, q = found.translation, found.rotation
    return (t.x, t.y, t.z), (q.x, q.y, q.z, q.w)


if __name__ == "__main__":
    transforms, queries = json.load(sys.stdin)
    buffer = tf2_py.BufferCore(rospy.Duration(CACHE_S))
    for transform in transforms:
        add(buffer, *transform)
    json.dump([answer(buffer, *query) for query in queries], sys.stdout)
