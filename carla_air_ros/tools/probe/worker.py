"""The child process that talks to the simulator: `carla` can abort or freeze whichever process imports it.

It reads a job from stdin, and writes events, one JSON object a line. SIGALRM, which needs no GIL, ends it
when a step overruns. It never cleans up after a failure: a fresh child does, by the `backup` events.
"""

import contextlib
import json
import os
import signal
import sys
from typing import Any

import carla
import numpy as np

from carla_air_ros import protocol_version
from carla_air_ros.aerial.airsim_types import to_struct
from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import settings
from carla_air_ros.rpc import Connection, RemoteError
from carla_air_ros.tools.probe import (
    actor_probes,
    call_probes,
    car_probes,
    control_probes,
    drivetrain_probes,
    flight_probes,
    frame_probes,
    image_probes,
    label_probes,
    lidar_probes,
    sensor_probes,
    settings_probes,
    time_probes,
    world_backup,
)
from carla_air_ros.tools.probe.airsim_client import AirSimClient
from carla_air_ros.tools.probe.fixture import Fixture
from carla_air_ros.tools.probe.verdict import FAIL, PASS, Probe, Result, Skip

_FAMILIES = (
    *(time_probes, call_probes, frame_probes, control_probes, flight_probes, image_probes),
    *(settings_probes, sensor_probes, lidar_probes, car_probes, drivetrain_probes),
    *(actor_probes, label_probes),
)
PROBES: list[Probe] = [probe for family in _FAMILIES for probe in family.PROBES]
TIMEOUTS_PER_STEP = 6
_ENROLMENTS, _CALLS_BEFORE_CONNECTING = 3, 4


class Worker:
    """One job in the child process: to run probes, or to restore the world from a backup."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job, self._timeout_s = job, job["timeout_s"]
        self._carla = (job["host"], job["carla_port"], self._timeout_s)
        self._airsim = (job["host"], job["airsim_port"], self._timeout_s)
        self._events = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the carla module prints
        # To CARLA. They stay open, since a connection that closes can end another one's synchronous mode.
        self._connections: list[Connection] = []
        self.is_orphan = False

    def emit(self, **event: Any) -> None:
        self._job["backup"] |= event.get("backup", {})
        try:
            print(json.dumps(event), file=self._events, flush=True)
        except BrokenPipeError:
            self.is_orphan = True

    def allow_a_step(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, TIMEOUTS_PER_STEP * self._timeout_s)

    def _refuse_if_held(self) -> None:
        """Refuse a world in synchronous mode. This uses a plain socket, as the carla module needs a tick."""
        host, port, _ = self._carla
        try:
            self._connections.append(Connection(*self._carla))
            ((_, (is_synchronous, *_)),) = self._connections[0].call(
                "get_episode_settings", protocol_version.WANTS_REPLY
            )
        except (OSError, RemoteError, ValueError, TypeError) as error:
            raise ConfigError(
                f"no CARLA answers at {host}:{port}: {error}. Check --host and --carla-port. CARLA answers "
                "only after it has loaded its town"
            ) from None
        if is_synchronous:
            raise ConfigError(
                "the world is in synchronous mode, and the probes must tick it themselves. Stop the bridge "
                "or the client that ticks. If none is running, restart the simulator"
            )

    def _connect(self) -> Any:
        """Connect the carla module.

        CARLA-Air gives a client a turn of its own when a connection arrives right after its calls.
        """
        host, port, timeout_s = self._carla
        client = carla.Client(host, port, 2)
        client.set_timeout(timeout_s)
        for _ in range(_ENROLMENTS):
            for _ in range(_CALLS_BEFORE_CONNECTING):
                client.get_server_version()
            self._connections.append(Connection(*self._carla))
            self._connections[-1].call("version", protocol_version.WANTS_REPLY)
        return client

    def open(self) -> Fixture:
        self._refuse_if_held()
        try:
            air = AirSimClient(*self._airsim)
            text, version = air.call("getSettingsString"), air.call("getServerVersion")
        except (OSError, RemoteError) as error:
            raise ConfigError(
                f"no AirSim answers at {self._airsim[0]}:{self._airsim[1]}: {error}. "
                "Check --airsim-port. AirSim's port can open minutes after CARLA's"
            ) from None
        warning = protocol_version.require_match(*self._carla, self._connections[0])
        dialects = protocol_version.examine(*self._carla, self._connections[0])
        parsed = settings.parse(text, "AirSim's settings")
        client = self._connect()
        facts = {
            "carla module": f"{client.get_client_version()}, dialect {dialects.module}",
            "CARLA server": f"{client.get_server_version()}, dialect {dialects.server or 'unknown'}",
            "AirSim server": str(version),
        }
        self.emit(facts=facts, settings_text=text, warning=warning)
        # An external autopilot pauses the physics for each of its own steps.
        is_flown = any(spec.has_external_autopilot for spec in parsed.drones.values())
        backup = {
            "is_paused": not is_flown and air.call("simIsPaused"),
            "may_pause": not parsed.step_refusal,
        }
        if not parsed.drone(parsed.default_drone).has_external_autopilot:
            backup["drone"] = world_backup.save_drone(air)
        self.emit(backup=backup)
        if backup["is_paused"]:
            air.call("simPause", False)
        fixture = Fixture(
            client, air, parsed, self._job["mark"], lambda **more: self.emit(backup=more), self._connections
        )
        actors, world_settings = fixture.world.get_actors(), world_backup.save_settings(fixture.world)
        counts = ", ".join(
            f"{len(actors.filter(f'{kind}.*'))} {kind}s" for kind in ("vehicle", "walker", "sensor")
        )
        facts = {"map": fixture.map.name, "actors": counts, "world settings": json.dumps(world_settings)}
        self.emit(facts=facts, backup={"settings": world_settings})
        fixture.take_over()
        return fixture

    def attempt(self, fixture: Fixture, probe: Probe) -> Result:
        self.allow_a_step()
        try:
            with np.errstate(all="ignore"):
                result = probe.judge({key: float(value) for key, value in probe.measure(fixture).items()})
        except Skip as reason:
            result = probe.skipped(str(reason))
        if not fixture.world.get_settings().synchronous_mode:
            raise RuntimeError(
                "another client switched synchronous mode off, as auto_traffic.py does at its start"
            )
        fixture.clear()
        return result

    def probe(self) -> None:
        names = self._job["names"]
        chosen = [probe for probe in PROBES if names is None or probe.name in names]
        self.emit(plan=[probe.failed("") for probe in chosen])
        fixture = self.open()
        for probe in chosen:
            self.emit(begun=probe.name)
            if self.is_orphan:
                return
            if (result := self.attempt(fixture, probe)).status == FAIL:
                # Traffic, or a hiccup of the machine, spoils one try; a false assumption spoils both.
                fixture.change_site()
                if (second := self.attempt(fixture, probe)).status == PASS:
                    result = second._replace(
                        measured=f"{second.measured}; a first try gave {result.measured}"
                    )
            self.emit(result=result)
        # CARLA-Air keeps this mode for each connection, so it is best given up by the one that took it.
        world_backup.apply_settings(fixture.world, self._job["backup"]["settings"])

    def restore(self) -> None:
        """Restore each simulator, even if the other is gone."""
        self.allow_a_step()
        backup, errors, air = self._job["backup"], [], None
        try:
            air = AirSimClient(*self._airsim)
            if backup.get("may_pause"):
                air.call("simPause", False)
        except (OSError, RemoteError) as error:
            errors.append(f"AirSim: {error}")
            air = None
        try:
            if "settings" in backup:
                world_backup.restore_world(
                    self._connect(),
                    air if backup["may_pause"] else None,
                    backup["settings"],
                    self._job["mark"],
                    self._timeout_s,
                )
        except (OSError, RemoteError, RuntimeError) as error:
            errors.append(f"CARLA: {error}")
        try:
            if air is not None:
                world_backup.restore_fovs(air, backup.get("fovs_deg", {}))
                if "wind_ned" in backup:
                    air.call("simSetWind", to_struct(backup["wind_ned"]))
                if "drone" in backup:
                    world_backup.restore_drone(air, backup["drone"], backup["is_paused"])
                elif backup.get("is_paused"):
                    air.call("simPause", True)
        except (OSError, RemoteError) as error:
            errors.append(f"AirSim: {error}")
        self.emit(error="; ".join(errors)) if errors else self.emit(restored=True)


def main() -> None:
    job = json.load(sys.stdin)
    worker = Worker(job)
    worker.allow_a_step()
    try:
        worker.probe() if job["task"] == "probe" else worker.restore()
    except ConfigError as error:
        worker.emit(refusal=str(error))
    except Exception as error:
        worker.emit(error=f"{type(error).__name__}: {error}")
    if worker.is_orphan and job["task"] == "probe":
        with contextlib.suppress(Exception):
            worker.restore()
    os._exit(0)  # an orderly exit aborts if a sensor's callback is running


if __name__ == "__main__":
    main()
