"""Both ends of the link on one real ROS node, and an aerial side that records its calls."""

import contextlib
import json
from types import SimpleNamespace

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.geo import Fix, Reference
from carla_air_ros.link.ends import AerialEnd, GroundEnd
from carla_air_ros.link.protocol import AerialApi, DroneShape, GroundTick, TickReply
from carla_air_ros.messages.urdf import Mount
from carla_air_ros.names import FrameNames
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.workers import WorkQueue, failed, finished
from support import spoiling
from support.domains import new_domain
from support.ros import Ros

POSE = Pose((1.5, -2.25, 3.0), (0.1, 0.2, 0.3, 0.927))
MOTION = Motion(POSE, (4.0, 5.0, 6.0), (0.7, 0.8, 0.9), (-1.0, -2.0, -3.0))
TICK = GroundTick(
    2**63 + 5, 17, 850_000_013, 50_000_001, Fix(48.1, 11.5, 520.0), Reference(east_m=7.0), POSE, {"car": POSE}
)._replace(drone_shape=DroneShape(POSE, (0.6, 0.5, 0.2), (Mount("drone", "drone/eye", POSE, False),)))
TICK = TICK._replace(riding_poses={"Drone2/eye_link": POSE})


def spoilt_messages(text, rng):
    """Each way to spoil a link message, and the message with one of its parts spoilt in that way."""
    sound = json.loads(text)
    for way in ("nil", "wrong type", "nan", "infinity", "absurd number"):
        for path in spoiling.places(way, sound):
            yield way, json.dumps(spoiling.spoilt(way, sound, path, rng), default=lambda _: {"\ud800": 1})
    for _ in range(10):
        yield "cut short", text[: rng.randrange(len(text))]


class RecordingAerial(AerialApi):
    def __init__(self, calls):
        self.calls, self.needs_prepare = calls, False

    def hold(self, held):
        self.calls.append(("hold", held))

    def end_old_pause(self, controlled):
        self.calls.append(("end_old_pause", controlled))

    def prepare(self, step_s):
        self.calls.append(("prepare", step_s))

    def tick(self, ground, mode):
        self.calls.append(("aerial tick", ground, mode))
        return TickReply(self.needs_prepare)

    def predict_motions(self, names, ahead_s):
        self.calls.append(("predict_motions", names, ahead_s))
        return dict.fromkeys(names, MOTION)

    def reset(self):
        self.calls.append(("reset",))

    def place_bodies(self, poses):
        self.calls.append(("place_bodies", poses))

    def get_state(self, name):
        if name != "Drone1":
            raise LookupError(f"there is no drone '{name}'")
        self.calls.append(("get_state", name))
        return MOTION

    def set_state(self, name, motion):
        self.calls.append(("set_state", name, motion))

    def spawn(self, name, pose):
        self.calls.append(("spawn", name, pose))


@contextlib.contextmanager
def linked(apart):
    calls, work_queue = [], WorkQueue()
    aerial = RecordingAerial(calls)

    def handle(request):
        try:
            return finished(request.apply(aerial))
        except LookupError as error:
            return failed(error)

    with contextlib.closing(Ros(new_domain())) as ros, contextlib.ExitStack() as undo:
        ground_ros, aerial_ros = (NodeInterface(ros.node, q, FrameNames()) for q in (work_queue, WorkQueue()))
        ground_end = GroundEnd(ground_ros)

        def start_reading(node):
            node.commands.start()
            undo.callback(node.commands.close)

        def start_aerial(handler=handle):
            end = AerialEnd(aerial_ros, handler, None if apart else ground_end)
            start_reading(aerial_ros)
            return end

        start_reading(ground_ros)
        yield SimpleNamespace(
            ros=ros,
            ground_end=ground_end,
            start_aerial=start_aerial,
            aerial=aerial,
            calls=calls,
            work_queue=work_queue,
        )
