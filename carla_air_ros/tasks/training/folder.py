"""A training's folder: its checkpoint, its log and curve, and the finished policy."""

import argparse
import contextlib
import hashlib
import math
import os
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.training.curve import curve_png
from carla_air_ros.tools import output_folder

VERSION = 1
LOG, CHECKPOINT, CURVE, POLICY, CARD = (
    "training.json",
    "checkpoint.zip",
    "curve.png",
    "policy.onnx",
    "policy.json",
)
_REMEDY = "It is left as it is; choose another --output."


class Log(pydantic.BaseModel):
    """The content of training.json."""

    version: int = pydantic.Field(ge=VERSION, le=VERSION)
    conditions: dict[str, Any]
    progress: list[dict[str, float]] = []


class Card(pydantic.BaseModel):
    """The content of policy.json, which says where a policy comes from."""

    command: str
    trained_on: str
    steps: int
    sha256: str


def _file_name(path: str | None) -> str | None:
    return path and Path(path).name


class TrainingFolder:
    """The folder of one training, which a later run of the same command resumes."""

    def __init__(self, path: Path, name: str, options: argparse.Namespace) -> None:
        self.path, self._name, self._options = path, name, options
        conditions = {"policy": name, "seed": options.seed, "sandbox": options.sandbox}
        conditions |= {flag: _file_name(getattr(options, flag)) for flag in ("map", "rig")}
        conditions |= {"ticks": options.ticks} if hasattr(options, "ticks") else {}
        self._log = self._read_log() or Log(version=VERSION, conditions=conditions)
        for key, value in conditions.items():
            if (found := self._log.conditions.get(key)) != value:
                raise ConfigError(f"{path} holds a training with {key} {found}, and not {value}. {_REMEDY}")
        self._began = self._first = time.monotonic(), self.steps_done
        self._minutes_before = self._log.progress[-1].get("minutes", 0.0) if self._log.progress else 0.0
        if self.steps_done:
            print(f"resuming: {path} holds {self.steps_done:,} steps", flush=True)

    def _read_log(self) -> Log | None:
        try:
            return Log.model_validate_json((self.path / LOG).read_text("utf-8-sig"))
        except FileNotFoundError:
            if any(self.path.iterdir()):
                raise ConfigError(f"{self.path} is not empty, and holds no training. {_REMEDY}") from None
            return None
        except pydantic.ValidationError as error:
            cause = ": ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
        except (OSError, ValueError) as error:
            cause = str(error)
        raise ConfigError(f"{self.path / LOG} is damaged, or not a training's log: {cause}. {_REMEDY}")

    @property
    def steps_done(self) -> int:
        return int(self._log.progress[-1].get("step", 0)) if self._log.progress else 0

    @property
    def checkpoint(self) -> Path | None:
        """The file to resume from, or None at the start."""
        if self.steps_done and not (self.path / CHECKPOINT).is_file():
            raise ConfigError(f"{self.path} has lost its {CHECKPOINT}, so it cannot be resumed. {_REMEDY}")
        return self.path / CHECKPOINT if self.steps_done else None

    def _write(self, files: Mapping[str, bytes]) -> None:
        try:
            output_folder.write_all(self.path, files)
        except OSError as error:
            raise BridgeError(f"cannot write to {self.path}: {error.strerror}") from None

    def _log_json(self) -> bytes:
        return self._log.model_dump_json(indent=1).encode()

    def claim(self) -> None:
        """Mark the folder as this training's, before other files are put into it."""
        self._write({LOG: self._log_json()})

    def save(self, step: int, checkpoint: bytes, **figures: float) -> None:
        """Keep a checkpoint, add its figures to the log and the curve, and print them."""
        now = time.monotonic()
        minutes = self._minutes_before + (now - self._began[0]) / 60
        self._log.progress.append({"step": step, "minutes": round(minutes, 2), **figures})
        curve = curve_png(f"train {self._name}", self._log.progress)
        self._write({CHECKPOINT: checkpoint, LOG: self._log_json(), CURVE: curve})
        line = f"step {step:,} of {self._options.steps:,}: " + ", ".join(
            f"{name.replace('_', ' ')} {value:.3g}" for name, value in figures.items()
        )
        if self._first is self._began:  # the start takes a time of its own
            self._first = now, step
        elif (left := self._options.steps - step) > 0:
            line += f"; {math.ceil(left * (now - self._first[0]) / (step - self._first[1]) / 60)} min left"
        print(line, flush=True)

    def card(self, policy: bytes = b"") -> Card:
        options = self._options
        words = ["python", "-m", "carla_air_ros", "train", self._name, *["--sandbox"] * options.sandbox]
        for flag in ("map", "rig", "settings"):
            words += [f"--{flag}", name] if (name := _file_name(getattr(options, flag))) else []
        if options.sandbox and hasattr(options, "sandboxes"):
            words += ["--sandboxes", str(options.sandboxes)]
        words += ["--ticks", str(options.ticks)] if hasattr(options, "ticks") else []
        words += ["--steps", str(max(options.steps, self.steps_done)), "--seed", str(options.seed)]
        return Card(
            command=shlex.join(words),
            trained_on="the sandbox only" if options.sandbox else "the simulator of a running bridge",
            steps=self.steps_done,
            sha256=hashlib.sha256(policy).hexdigest(),
        )

    def save_policy(self, policy: bytes) -> None:
        self._write({POLICY: policy, CARD: f"{self.card(policy).model_dump_json(indent=1)}\n".encode()})
        print(f"the policy is {self.path / POLICY} ({len(policy) / 1e3:,.0f} kB), with {CURVE} beside it")


@contextlib.contextmanager
def opened_folder(name: str, options: argparse.Namespace) -> Iterator[TrainingFolder]:
    """Create the folder if it is missing, and lock it for this run."""
    path: Path = options.output
    output_folder.require_free(path, (), may_overwrite=False)
    path.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        output_folder.lock(descriptor, f"another run is training in {path}")
        yield TrainingFolder(path, name, options)
    finally:
        os.close(descriptor)
