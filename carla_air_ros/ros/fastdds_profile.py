"""Gives Fast DDS a shared-memory segment that holds whole images. Its own holds a seventh of one at 720p."""

import contextlib
import fcntl
import importlib.metadata
import os
import re
import shutil
import sys
from pathlib import Path

from carla_air_ros.resources import config_file

SHARED_MEMORY = Path("/dev/shm")
MIB = 1 << 20
# The profiles of config/ with their segments' sizes, the best first.
SEGMENT_BYTES = {"fastdds.xml": 64 * MIB, "fastdds_small.xml": 16 * MIB}
# Humble and Jazzy read the first name. Kilted, with rclpy 9, reads the second and warns of the first.
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
TRANSPORT_VARIABLES = ("FASTDDS_BUILTIN_TRANSPORTS", "ROS2_EASY_MODE")
WORKING_FOLDER_PROFILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
# A child process inherits our choice, and must not take it for the user's.
CHOSEN = "_CARLA_AIR_ROS_DDS_PROFILE"


def use_large_shared_memory() -> None:
    """Name a Fast DDS profile in the environment, unless the user has chosen. Call before `rclpy.init()`."""
    _honour_localhost_only()
    inherited = os.environ.pop(CHOSEN, None)
    for name in PROFILE_VARIABLES:
        if os.environ.get(name) in (inherited, ""):
            os.environ.pop(name, None)
    if _user_has_chosen() or not SHARED_MEMORY.is_dir():
        return

    _remove_dead_segments()
    free_bytes = shutil.disk_usage(SHARED_MEMORY).free
    # Every other ROS process needs room there too.
    fitting = [name for name, size in SEGMENT_BYTES.items() if 2 * size <= free_bytes]
    if len(fitting) < len(SEGMENT_BYTES):
        print(
            f"carla_air_ros: {SHARED_MEMORY} has only {free_bytes // MIB} MiB free, so subscribers may miss "
            "images. Remove files from it, or enlarge it. In Docker, --shm-size=1g enlarges it.",
            file=sys.stderr,
        )
    if fitting:
        rclpy_major = int(importlib.metadata.version("rclpy").split(".")[0])
        variable = PROFILE_VARIABLES[1 if rclpy_major >= 9 else 0]
        os.environ[variable] = os.environ[CHOSEN] = str(config_file(fitting[0]))


def _honour_localhost_only() -> None:
    """Kilted no longer reads ROS_LOCALHOST_ONLY. Give it the meaning that it has on Jazzy."""
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        os.environ.pop("ROS_STATIC_PEERS", None)


def _user_has_chosen() -> bool:
    return (
        "fastrtps" not in (os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp")
        or any(os.environ.get(name) for name in (*PROFILE_VARIABLES, *TRANSPORT_VARIABLES))
        or any(os.path.exists(name) for name in WORKING_FOLDER_PROFILES)
    )


def _remove_dead_segments() -> None:
    """Free this user's large segments whose process crashed. Each respawn would otherwise leak one."""
    for segment in SHARED_MEMORY.glob("fast*"):
        if not re.fullmatch(r"fast(rtps|dds)_[0-9a-f]+", segment.name):
            continue
        with contextlib.suppress(OSError):  # its owner, or another start, may remove it meanwhile
            status = segment.stat()
            lock = segment.with_name(f"{segment.name}_el")
            large = status.st_size >= min(SEGMENT_BYTES.values())
            if large and status.st_uid == os.getuid() and not _is_held(lock):
                segment.unlink()
                lock.unlink()


def _is_held(lock: Path) -> bool:
    """Fast DDS locks this file before it makes the segment, and holds it for life."""
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:  # a subscriber removes it on finding the owner dead
        pass
    return False
