"""What a Python client and the ground node tell each other about pausing, stepping and holding the world.

The standard services do not say who calls them. So a client sends the same requests through one hidden
service, with its name. The ground node keeps a lease for that client, for as long as the client lives.
"""

import enum
import functools
from typing import NamedTuple

from rclpy.duration import Duration
from rclpy.qos import LivelinessPolicy, QoSProfile

from carla_air_ros.link import codec

PREFIX = "carla/_lease/v1"
# Both directions carry JSON, and this is the standard service that has text in both.
SERVICE = (f"{PREFIX}/request", "diagnostic_msgs/srv/AddDiagnostics")
# Nothing is published on a client's topic. DDS's own threads assert its liveliness, however busy Python is.
LIVELINESS_TYPE = "std_msgs/msg/Empty"
LIVELINESS_QOS = QoSProfile(
    depth=1, liveliness=LivelinessPolicy.AUTOMATIC, liveliness_lease_duration=Duration(seconds=1)
)
EXPIRY_S = 3.0  # from the loss of a client's liveliness to the end of its lease
# For a client that has not been seen alive yet. DDS can need over 3 s to discover it on a busy computer.
FIRST_EXPIRY_S = 10.0


def liveliness_topic(token: str) -> str:
    return f"{PREFIX}/client_{token}"


class Command(str, enum.Enum):
    """What a client asks for. The last three are the standard services of those names."""

    ASK = "ask"  # who holds the world. It opens no lease.
    PROTECT = "protect"  # this client's objects from other clients' resets
    PAUSE = "pause"  # until this client plays, or its lease ends
    HOLD = "hold"
    ACCEPT_TICKS = "accept_ticks"  # that another service has made for this client
    RELEASE = "release"
    ABANDON = "abandon"  # one spawned object, which is destroyed once no other client requires it
    LEAVE = "leave"
    STEP = "step_simulation"
    SET_STATE = "set_simulation_state"
    RESET = "reset_simulation"


class LeaseRequest(NamedTuple):
    """A client's command, with all that the ground node must know of that client."""

    token: str
    client: str  # its name in messages to other clients
    run: str  # of the bridge that gave out the `spawned_ids`, whose successor gives out the same ids
    has_lease: bool  # as far as the client knows
    spawned_ids: tuple[int, ...]
    required_paths: tuple[str, ...]  # of the sensors that it needs, whoever has spawned them
    command: Command
    value: int  # the only field of a standard service's request, or an object's id
    seed: int | None = None  # of a reset, in place of the bridge's parameter


class LeaseReply(NamedTuple):
    """The outcome of a command, and the state of the lease after it."""

    run: str
    has_lease: bool
    is_holder: bool
    other_holder: str  # the name of another client that holds the world
    error: str = ""  # why the lease does not allow the command
    should_retry: bool = False  # the other holder may be dead, which will be known soon
    code: int = 0  # this and the message are a standard service's `Result`
    message: str = ""


# One step's texts are those of the step before.
decode_request = functools.lru_cache(maxsize=4)(functools.partial(codec.decode, LeaseRequest))
decode_reply = functools.lru_cache(maxsize=4)(functools.partial(codec.decode, LeaseReply))
