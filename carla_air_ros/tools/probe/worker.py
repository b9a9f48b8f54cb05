"""The child process that talks to the simulator: `carla` can abort or freeze whichever process imports it.

It reads a job from stdin, and writes events, one JSON object a line. SIGALRM, which needs no GIL, ends it
when a step overruns. It never cleans up after a failure: a fresh child does, by the `found` events.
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
from carla_air_ros.aerial.stepper import step_refusal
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
    found,
    frame_probes,
    image_probes,
    lidar_probes,
    sensor_probes,
    settings_probes,
    time_probes,
)
from carla_air_ros.tools.probe.air import Air
from carla_air_ros.tools.probe.bench import Bench
from carla_air_ros.tools.probe.verdict import FAIL, PASS, Probe, Result, Skip

_FAMILIES = (
    *(time_probes, call_probes, frame_probes, control_probes, flight_probes, image_probes),
    *(settings_probes, sensor_probes, lidar_probes, car_probes, drivetrain_probes, actor_probes),
)
PROBES: list[Probe] = [probe for family in _FAMILIES for probe in family.PROBES]
TIMEOUTS_PER_STEP = 6
_ENROLMENTS, _CALLS_BEFORE_CONNECTING = 3, 4


class Worker:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job, self._timeout_s = job, job["timeout_s"]
        self._carla = (job["host"], job["carla_port"], self._timeout_s)
        self._airsim = (job["host"], job["airsim_port"], self._timeout_s)
        self._events = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the carla module prints
        # To CARLA. They stay open, since a connection that closes can end another one's synchronous mode.
        self._held: list[Connection] = []
        self.is_orphan = False

    def emit(self, **event: Any) -> None:
        self._job["found"] |= event.get("found", {})
        try:
            print(json.dumps(event), file=self._events, flush=True)
        except BrokenPipeError:
            self.is_orphan = True

    def allow_a_step(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, TIMEOUTS_PER_STEP * self._timeout_s)

    def _refuse_if_held(self) -> None:
        """On a plain socket, since a paused world gives the carla module no snapshot to start with."""
        host, port, _ = self._carla
        try:
            self._held.append(Connection(*self._carla))
            ((_, (is_synchronous, *_)),) = self._held[0].call(
                "get_episode_settings", protocol_version.WANTS_REPLY
            )
        except (OSError, RemoteError, ValueError, TypeError) as error:
            raise ConfigError(
                f"no CARLA answers at {host}:{port}: {error}. It serves calls only once its town has loaded"
            ) from None
        if is_synchronous:
            raise ConfigError(
                "the world is in synchronous mode, so another client holds it, and the probes must tick it "
                "themselves. Stop the bridge or that client; if none is running, restart the simulator"
            )

    def _connect(self) -> Any:
        """CARLA-Air gives a client a turn of its own when a connection arrives right after its calls."""
        host, port, timeout_s = self._carla
        client = carla.Client(host, port, 2)
        client.set_timeout(timeout_s)
        for _ in range(_ENROLMENTS):
            for _ in range(_CALLS_BEFORE_CONNECTING):
                client.get_server_version()
            self._held.append(Connection(*self._carla))
            self._held[-1].call("version", protocol_version.WANTS_REPLY)
        return client

    def open(self) -> Bench:
        self._refuse_if_held()
        try:
            air = Air(*self._airsim)
            text, version = air.call("getSettingsString"), air.call("getServerVersion")
        except (OSError, RemoteError) as error:
            raise ConfigError(
                f"no AirSim answers at {self._airsim[0]}:{self._airsim[1]}: {error}. "
                "Its port can open minutes after CARLA's"
            ) from None
        warning = protocol_version.require_match(*self._carla, self._held[0])
        dialects = protocol_version.examine(*self._carla, self._held[0])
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
        was = {"is_paused": not is_flown and air.call("simIsPaused"), "may_pause": not step_refusal(parsed)}
        if not parsed.drone(parsed.default_drone).has_external_autopilot:
            was["drone"] = found.note_drone(air)
        self.emit(found=was)
        if was["is_paused"]:
            air.call("simPause", False)
        bench = Bench(client, air, parsed, self._job["mark"], lambda **more: self.emit(found=more))
        actors, world_settings = bench.world.get_actors(), found.note_settings(bench.world)
        counts = ", ".join(
            f"{len(actors.filter(f'{kind}.*'))} {kind}s" for kind in ("vehicle", "walker", "sensor")
        )
        facts = {"map": bench.map.name, "actors": counts, "world settings": json.dumps(world_settings)}
        self.emit(facts=facts, found={"settings": world_settings})
        bench.take_over()
        return bench

    def attempt(self, bench: Bench, probe: Probe) -> Result:
        self.allow_a_step()
        try:
            with np.errstate(all="ignore"):
                result = probe.judge({key: float(value) for key, value in probe.measure(bench).items()})
        except Skip as reason:
            result = probe.skipped(str(reason))
        if not bench.world.get_settings().synchronous_mode:
            raise RuntimeError(
                "another client switched synchronous mode off, as auto_traffic.py does at its start"
            )
        bench.clear()
        return result

    def probe(self) -> None:
        names = self._job["names"]
        chosen = [probe for probe in PROBES if names is None or probe.name in names]
        self.emit(plan=[probe.failed("") for probe in chosen])
        bench = self.open()
        for probe in chosen:
            self.emit(begun=probe.name)
            if self.is_orphan:
                return
            if (result := self.attempt(bench, probe)).status == FAIL:
                # Traffic, or a hiccup of the machine, spoils one try; a false assumption spoils both.
                bench.move_on()
                if (second := self.attempt(bench, probe)).status == PASS:
                    result = second._replace(
                        measured=f"{second.measured}; a first try gave {result.measured}"
                    )
            self.emit(result=result)
        # CARLA-Air keeps this mode for each connection, so it is best given up by the one that took it.
        found.apply_settings(bench.world, self._job["found"]["settings"])

    def restore(self) -> None:
        """Each simulator is restored, even if the other is gone."""
        self.allow_a_step()
        was, troubles, air = self._job["found"], [], None
        try:
            air = Air(*self._airsim)
            if was.get("may_pause"):
                air.call("simPause", False)
        except (OSError, RemoteError) as error:
            troubles.append(f"AirSim: {error}")
            air = None
        try:
            if "settings" in was:
                found.restore_world(
                    self._connect(),
                    air if was["may_pause"] else None,
                    was["settings"],
                    self._job["mark"],
                    self._timeout_s,
                )
        except (OSError, RemoteError, RuntimeError) as error:
            troubles.append(f"CARLA: {error}")
        try:
            if air is not None:
                found.restore_fovs(air, was.get("fovs_deg", {}))
                if "drone" in was:
                    found.restore_drone(air, was["drone"], was["is_paused"])
                elif was.get("is_paused"):
                    air.call("simPause", True)
        except (OSError, RemoteError) as error:
            troubles.append(f"AirSim: {error}")
        self.emit(error="; ".join(troubles)) if troubles else self.emit(restored=True)


def main() -> None:
    job = json.load(sys.stdin)
    worker = Worker(job)
    worker.allow_a_step()
    try:
        getattr(worker, job["task"])()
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
