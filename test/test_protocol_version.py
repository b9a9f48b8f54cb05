"""The probe, and what the bridge does with its answer."""

import contextlib
import socket
import threading

import carla
import pytest

from carla_air_ros import protocol_version
from carla_air_ros.errors import ConfigError
from carla_air_ros.sandbox import Sandbox
from support.domains import new_domain
from support.system import Program, System

OURS, OTHER = ("carla", "carla-air")[:: -1 if hasattr(carla, "Quaternion") else 1]


@pytest.fixture(scope="module")
def foreign():
    with Sandbox(options=["--dialect", OTHER]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def system():
    with System(rig=[], start=False) as system:
        yield system


@contextlib.contextmanager
def relay_that_loses_the_probe(port):
    def pass_on(source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if b"is_actor_enabled_for_ros" not in data:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in (ends, ends[::-1]):
                    threading.Thread(target=pass_on, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def test_the_sandbox_speaks_the_installed_modules_dialect_unless_told(system, foreign):
    assert protocol_version.examine("127.0.0.1", system.sandbox.carla_port, 30) == (OURS, OURS)
    assert protocol_version.require_match("127.0.0.1", system.sandbox.carla_port, 30) is None
    assert protocol_version.examine("127.0.0.1", foreign.carla_port, 30) == (OURS, OTHER)


def test_another_server_a_silent_one_and_none_cannot_be_told(foreign):
    assert protocol_version.examine("127.0.0.1", foreign.airsim_port, 30).server is None
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        assert protocol_version.examine("127.0.0.1", port, 0.1).server is None
        silent.listen()
        assert f"127.0.0.1:{port}" in protocol_version.require_match("127.0.0.1", port, 0.1)


@pytest.mark.skipif(OURS != "carla", reason="needs PyPI's module")
def test_carla_airs_module_is_told_to_go_for_a_stock_server(system, foreign, monkeypatch):
    monkeypatch.setattr(carla.VehicleControl, "timestamp", 0.0, raising=False)  # the mark of that module
    assert protocol_version.require_match("127.0.0.1", foreign.carla_port, 30) is None
    with pytest.raises(ConfigError, match=r"pip install .*carla==0\.9\.16"):
        protocol_version.require_match("127.0.0.1", system.sandbox.carla_port, 30)


def test_the_bridge_refuses_the_other_dialect_and_says_what_to_install(foreign):
    bridge = Program("bridge", new_domain(), {"port": foreign.carla_port, "host_port": foreign.airsim_port})
    try:
        assert bridge.process.wait(60) == 2, bridge.log
    finally:
        bridge.process.kill()
    assert "CARLA-Air's dialect" in bridge.log and "CARLA_AIR_ROOT" in bridge.log
    assert "Traceback" not in bridge.log


def test_the_bridge_warns_and_goes_on_when_the_probe_gets_no_answer(system):
    with relay_that_loses_the_probe(system.sandbox.carla_port) as port:
        system.launch(port=port, timeout=8.0)
        system.ros.wait(lambda: "connected to CARLA" in system.log)
        assert "cannot tell which dialect" in system.log
        system.run(0.2)
        assert system.stop() == [0]
