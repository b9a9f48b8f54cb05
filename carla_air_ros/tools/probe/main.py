"""Runs the probes in child processes, has the world restored after each child, and writes the report."""

import contextlib
import json
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from carla_air_ros.child_process import start_module
from carla_air_ros.errors import ConfigError
from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.tools.probe.report import Report, line_of
from carla_air_ros.tools.probe.verdict import SKIP, Result

TIMEOUT_S = 20.0


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not keep the world from being restored
        print(text, flush=True)


class _Run:
    """One run of the probes, over as many child processes as it takes."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self.report = Report()
        self._left: dict[str, Result] = {}  # the probes still to run, each as it would fail
        self._probing: subprocess.Popen | None = None
        self._is_stopped = False

    def stop(self, *_: object) -> None:
        """A signal handler. It raises nothing, so that it cannot cut the restoring short."""
        self._is_stopped = True
        if self._probing is not None:
            self._probing.kill()

    def _events(self, task: str, **job: Any) -> Iterator[dict[str, Any]]:
        """A child's events. Its own alarm bounds every wait here."""
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+", errors="replace") as log:
            json.dump({**self._job, **job, "task": task}, given)
            given.seek(0)
            with start_module(
                f"{__package__}.worker", stdin=given, stdout=subprocess.PIPE, stderr=log
            ) as child:
                self._probing = child if task == "probe" else None
                if self._is_stopped:
                    self.stop()
                yield from (json.loads(line) for line in child.stdout or () if line.endswith(b"}\n"))
            if child.returncode == -signal.SIGALRM:
                yield {"error": "the process that talks to the simulator froze, and was ended"}
            elif child.returncode:
                log.seek(0)
                how = signal.strsignal(-child.returncode) if child.returncode < 0 else child.returncode
                last = " ".join(log.read().strip().splitlines()[-2:])
                yield {"error": f"the process that talks to the simulator died ({how}). {last}".strip()}

    def _add(self, result: Result) -> None:
        del self._left[result.name]
        self.report.results.append(result)
        _say(line_of(result))

    def _trouble(self, text: str) -> None:
        self.report.troubles.append(text)
        _say(text)

    def _probe(self, names: Sequence[str] | None, backup: dict[str, Any]) -> bool:
        """Run probes until one breaks the child. Whether another child could go on from there."""
        begun, error = "", ""
        for event in self._events("probe", names=names, backup={}):
            self._left = self._left or {row[0]: Result(*row) for row in event.get("plan", ())}
            self.report.facts = {**event.get("facts", {}), **self.report.facts}
            self.report.settings_text = event.get("settings_text", self.report.settings_text)
            backup |= event.get("backup", {})
            begun, error = event.get("begun", begun), error or event.get("error", "")
            if event.get("warning") and "warning" not in self.report.facts:
                self.report.facts["warning"] = event["warning"]
                _say(event["warning"])
            if "result" in event:
                self._add(Result(*event["result"]))
            if "refusal" in event and not self.report.results:
                raise ConfigError(event["refusal"])
            error = event.get("refusal", error)
        if self._is_stopped:
            self._trouble("Interrupted.")
        elif begun in self._left:
            self._add(self._left[begun]._replace(measured=f"it could not be measured: {error}"))
            return True
        elif error:
            self._trouble(f"The run broke off: {error}")
        return False

    def _restore(self, backup: dict[str, Any]) -> bool:
        if not backup:
            return True
        events = list(self._events("restore", backup=backup))
        if not (is_restored := any(event.get("restored") for event in events)):
            why = "; ".join(event["error"] for event in events if "error" in event)
            self._trouble(f"The world could not be restored, so restart the simulator. {why}")
        return is_restored

    def run(self, names: Sequence[str] | None) -> None:
        while True:
            backup: dict[str, Any] = {}
            try:
                can_go_on = self._probe(names, backup)
            finally:
                is_restored = self._restore(backup)
            if not (can_go_on and is_restored and (names := list(self._left))):
                break
        for result in list(self._left.values()):
            self._add(result._replace(status=SKIP, measured="the run ended before it", advice=""))


def run_probes(
    host: str,
    carla_port: int,
    airsim_port: int,
    names: Sequence[str] | None = None,
    timeout_s: float = TIMEOUT_S,
) -> Report:
    """Run the probes, on the main thread. `timeout_s` is for one call; a probe may take six times that."""
    for simulator, port in (("CARLA", carla_port), ("AirSim", airsim_port)):
        if not 0 < port < 65536:
            raise ConfigError(f"{simulator}'s port must be from 1 to 65535, not {port}")
    job = {"host": host, "carla_port": carla_port, "airsim_port": airsim_port, "timeout_s": timeout_s}
    run = _Run({**job, "mark": f"probe_{secrets.token_hex(4)}"})
    with contextlib.ExitStack() as handlers:
        for number in STOP_SIGNALS:
            handlers.callback(signal.signal, number, signal.signal(number, run.stop))
        run.run(names)
    return run.report


def probe_simulator(host: str, carla_port: int, airsim_port: int, report: Path) -> int:
    """Run all probes and write the report. Returns 0 if every probed assumption held, else 1."""
    try:
        report.touch(exist_ok=False)  # now, so that a bad path is not noticed after minutes of probing
        report.unlink()
    except FileExistsError:
        raise ConfigError(f"{report} exists already; remove it, or name another file with --report") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"the report cannot be written: {error}") from None
    findings = run_probes(host, carla_port, airsim_port)
    try:
        with report.open("x", encoding="utf-8", errors="replace") as file:
            file.write(findings.markdown())
    except OSError as error:
        raise ConfigError(f"the report cannot be written: {error}") from None
    _say(f"{findings.summary}. The report is in {report}")
    return int(findings.has_failed)
