"""Stand-in hosts: each has a network namespace and a /dev/shm of its own, and reaches nothing else."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from carla_air_ros.ros import fastdds_profile

PATIENCE_S = 30
DDS_VARIABLES = (
    *fastdds_profile.PROFILE_VARIABLES,
    *fastdds_profile.TRANSPORT_VARIABLES,
    *(fastdds_profile.CHOSEN, "RMW_IMPLEMENTATION", "ROS_DISCOVERY_SERVER"),
    *("ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY", "ROS_STATIC_PEERS"),
)
# Newer Fast DDS tells hosts apart by their machine id.
BOOT = """
ip link set lo up && mount -t tmpfs -o size=$0 shm /dev/shm || exit
if [ -e /etc/machine-id ]; then
    tr -d - </proc/sys/kernel/random/uuid >/dev/shm/id && mount --bind /dev/shm/id /etc/machine-id || exit
fi
echo up && exec cat
"""


class Peer:
    """A running peer.py."""

    def __init__(self, process):
        self.process = process
        self.reports = queue.Queue()
        self.noise = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            if line.startswith("{"):
                self.reports.put(json.loads(line))
            else:
                self.noise.append(line)

    def expect(self, key):
        while True:
            try:
                report = self.reports.get(timeout=PATIENCE_S)
            except queue.Empty:
                pytest.fail(f"the peer reported no '{key}'; it said: {''.join(self.noise)}")
            if key in report:
                return report

    def gets(self, tick, count=1, patience_s=PATIENCE_S):
        """Whether that many images of the tick arrive. Those of earlier ticks are passed over."""
        while count:
            try:
                count -= self.reports.get(timeout=patience_s).get("tick") == tick
            except queue.Empty:
                return False
        return True

    def do(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.expect("done")


class Host:
    def __init__(self, start, shm):
        self.start = start
        holder = start(["unshare", "--net", "--mount", "sh", "-c", BOOT, shm])
        if (answer := holder.stdout.readline()) != "up\n":
            pytest.skip(f"cannot make a network and mount namespace: {answer.strip()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd={os.getcwd()}"]
        self.shm = Path(f"/proc/{self.pid}/root/dev/shm")

    def run(self, *command):
        return subprocess.run([*self.enter, *command], capture_output=True, text=True)

    def peer(self, *arguments, **variables):
        command = [*self.enter, sys.executable, str(Path(__file__).with_name("peer.py")), *arguments]
        peer = Peer(self.start(command, variables))
        peer.expect("ready")
        return peer

    def segments_mib(self):
        """The sizes of Fast DDS's segments of 1 MiB or more."""
        return sorted(size for path in self.shm.glob("fast*") if (size := path.stat().st_size >> 20))

    def sent_packets(self):
        return json.loads(self.run("ip", "-j", "-s", "link", "show", "wire").stdout)[0]["stats64"]["tx"][
            "packets"
        ]


@pytest.fixture
def new_host(monkeypatch):
    for name in DDS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin:/sbin")
    processes = []

    def start(command, variables=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            processes.append(
                subprocess.Popen(command, env=os.environ | (variables or {}), text=True, **pipes)
            )
        except FileNotFoundError as error:
            pytest.skip(f"namespaces need {error.filename}")
        return processes[-1]

    yield lambda shm="1g": Host(start, shm)
    for process in reversed(processes):
        process.kill()
        process.wait()


@pytest.fixture
def two_hosts(new_host):
    """192.0.2.1 and 192.0.2.2, on one wire. It has no IPv6, whose own chatter would count as packets."""
    near, far = new_host(), new_host()
    made = near.run("ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", str(far.pid))
    if made.returncode:
        pytest.skip(f"cannot make a veth pair: {made.stderr.strip()}")
    for number, host in enumerate((near, far), 1):
        host.run("ip", "link", "set", "wire", "addrgenmode", "none")
        script = f"ip address add 192.0.2.{number}/24 dev wire && ip link set wire up"
        host.run("sh", "-c", f"{script} && ip route add default dev wire").check_returncode()
    return near, far
