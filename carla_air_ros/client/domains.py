"""Finds a ROS domain that nothing else on this host uses."""

import contextlib
import hashlib
import os
import socket
import threading
from collections.abc import Iterator

from carla_air_ros.errors import BridgeError, ConfigError

MOST_DOMAIN_ID = 232
# Those whose ports lie outside Linux's ephemeral range, the least used first.
DOMAIN_IDS = (*range(215, MOST_DOMAIN_ID + 1), *range(101, 0, -1))
_changing_environment = threading.Lock()


def checked_domain(domain_id: object) -> int:
    if isinstance(domain_id, bool) or not str(domain_id).isdecimal() or int(str(domain_id)) > MOST_DOMAIN_ID:
        raise ConfigError(f"a ROS domain is a whole number from 0 to {MOST_DOMAIN_ID}, not {domain_id!r}")
    return int(str(domain_id))


def users_domain() -> int:
    """The domain that the user's other ROS programs are in."""
    return checked_domain(os.environ.get("ROS_DOMAIN_ID", "").strip() or 0)


@contextlib.contextmanager
def free_domain() -> Iterator[int]:
    """Claim a domain that no ROS node or other client of this host has. The claim ends with the process."""
    for domain_id in DOMAIN_IDS:
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0carla_air_ros/domain/{domain_id}")
                for participant in range(4):  # DDS gives the first nodes of a domain these ports
                    with socket.socket(type=socket.SOCK_DGRAM) as probe:
                        probe.bind(("127.0.0.1", 7410 + 250 * domain_id + 2 * participant))
            except OSError:
                continue
            yield domain_id
            return
    raise BridgeError(f"all {len(DOMAIN_IDS)} ROS domains of this host are in use")


@contextlib.contextmanager
def sandbox_claim(domain_id: int, namespace: str) -> Iterator[bool]:
    """Whether no other client of this host runs a sandbox there. DDS can take seconds to find one."""
    with socket.socket(socket.AF_UNIX) as claim:
        digest = hashlib.sha256(namespace.encode()).hexdigest()  # an address has at most 107 bytes
        try:
            claim.bind(f"\0carla_air_ros/sandbox/{domain_id}/{digest}")
        except OSError:
            is_free = False
        else:
            is_free = True
        yield is_free


def host_only_variables(domain_id: int) -> dict[str, str]:
    """The environment of a node in a claimed domain, which hides other hosts: they pick the same ids."""
    variables = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}
    if os.environ.get("ROS_DISTRO") == "humble":
        variables["ROS_LOCALHOST_ONLY"] = "1"
    return {**variables, "ROS_DOMAIN_ID": str(domain_id)}


@contextlib.contextmanager
def with_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a moment: rclpy takes its discovery options from nowhere else."""
    with _changing_environment:
        found = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name, value in found.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
