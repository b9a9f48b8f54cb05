"""The check that every subscriber can receive from its topic's publishers."""

from rclpy.qos import DurabilityPolicy, QoSCompatibility, QoSProfile, ReliabilityPolicy, qos_check_compatible

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.results import FAIL, PASS, SKIP, Result, counted

_TF_REQUESTS = {
    is_static: QoSProfile(depth=100, reliability=ReliabilityPolicy.RELIABLE, durability=durability)
    for is_static, durability in [
        (True, DurabilityPolicy.TRANSIENT_LOCAL),
        (False, DurabilityPolicy.VOLATILE),
    ]
}
_LIVE_REMEDY = "Make the subscriber ask for no more than is offered; `ros2 topic info -v` shows both."
_BAG_REMEDY = "Replay it with --qos-profile-overrides-path: reliable, and for /tf_static transient_local."


def check_qos(graph: dict[str, topics.Topic], is_live: bool) -> list[Result]:
    """A bag records no subscribers, but what tf2's listener will ask of a replay is known."""
    pairs, failures = 0, []
    for name, topic in sorted(graph.items()):
        listener = [("tf2's listener", _TF_REQUESTS[topics.is_static(name)])] * (topic.type_name == topics.TF)
        for publisher, offer in topic.offers:
            for subscriber, request in [*topic.requests, *listener]:
                pairs += 1
                compatibility, reason = qos_check_compatible(offer, request)
                if compatibility == QoSCompatibility.ERROR:
                    why = reason.replace("ERROR: ", "").strip("; ")
                    text = f"{subscriber} cannot hear {publisher} on {name}: {why}"
                    failures.append(Result(FAIL, "qos", text, _LIVE_REMEDY if is_live else _BAG_REMEDY))
    if not pairs:
        missing = "a publisher with a subscriber" if is_live else "the recorded QoS of /tf or /tf_static"
        return [Result(SKIP, "qos", f"needs {missing}")]
    text = f"{counted(pairs, 'pair')} of publisher and subscriber match"
    return failures or [
        Result(PASS, "qos", text if is_live else "a replay's transforms will reach tf2's listener")
    ]
