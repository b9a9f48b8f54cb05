"""An FMI 2 or 3 co-simulation FMU, through FMPy, with the two standards' differences hidden."""

import contextlib
import math
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fmpy
from fmpy.fmi1 import FMICallException
from fmpy.simulation import instantiate_fmu, settable_in_initialization_mode, settable_in_instantiated

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.names import suggestion

MAX_UNPACKED_BYTES = 4_000_000_000
_NO_NUMBERS = ("String", "Binary", "Clock")
_FLAGS = {"true": 1.0, "false": 0.0}


class ModelFailure(BridgeError):
    """The model cannot go on."""


def _log(*arguments: Any) -> None:
    """Print a log message of the model. It is the last argument in both standards."""
    print(f"the model says: {(arguments[-1] or b'').decode(errors='replace')}", file=sys.stderr)


def _describe(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"unpacked, it is over the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
        # Exporters bend the schema in ways that do no harm.
        description = fmpy.read_model_description(str(path), validate=False)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror or error}") from None
    except Exception as error:  # FMPy raises the bare kind
        raise ConfigError(f"{path}: not a usable FMU: {error}") from None
    if description.fmiVersion[0] not in "23" or description.coSimulation is None:
        raise ConfigError(f"{path}: export it for co-simulation, as FMI 2 or 3")
    if fmpy.platform not in (platforms := fmpy.supported_platforms(str(path))):
        raise ConfigError(
            f"{path}: it has no binary for {fmpy.platform}, only: {', '.join(platforms) or 'none'}"
        )
    return description


class Fmu:
    """An unpacked FMU, as a context manager. `start` makes a new instance at time 0."""

    def __init__(self, path: Path) -> None:
        self.path, self.description = path, _describe(path)
        self._is_fmi2 = self.description.fmiVersion.startswith("2")
        self._variables = {
            named.name: variable
            for variable in self.description.modelVariables
            for named in (variable, *getattr(variable, "aliases", ()))
        }
        self._instance: Any = None
        self._is_sound = False  # whether the standard allows `terminate`

    def __enter__(self) -> "Fmu":
        self._folder = tempfile.TemporaryDirectory(prefix="fmu_")
        try:
            fmpy.extract(str(self.path), self._folder.name)
        except Exception as error:
            self._folder.cleanup()
            raise ConfigError(f"{self.path}: cannot be unpacked: {error}") from None
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self._free()

    def _free(self) -> None:
        instance, self._instance = self._instance, None
        if instance is not None:
            with contextlib.suppress(FMICallException):
                if self._is_sound:
                    instance.terminate()
            instance.freeInstance()

    def _variable(self, name: str, place: str, role: str) -> Any:
        if (variable := self._variables.get(name)) is None:
            like = [v.name for v in self.description.modelVariables if v.causality == role]
            listed = ", ".join(like[:20]) + (", ..." if like[20:] else "")
            hint = suggestion(name, self._variables) or f"; its {role}s are: {listed or 'none'}"
            raise ConfigError(f"{place}: {self.path.name} has no signal '{name}'{hint}")
        if variable.dimensions:
            raise ConfigError(f"{place}: '{name}' is an array, and only scalars can be mapped")
        return variable

    def signal(self, name: str, place: str, is_input: bool) -> Any:
        variable = self._variable(name, place, "input" if is_input else "output")
        if variable.type in _NO_NUMBERS:
            raise ConfigError(f"{place}: '{name}' is a {variable.type}, not a number")
        if is_input and variable.causality != "input":
            raise ConfigError(
                f"{place}: '{name}' is no input of the model; its causality is {variable.causality}"
            )
        return variable

    def setting(self, name: str, text: str, place: str) -> tuple[Any, Any]:
        """A variable, and its value at the start."""
        variable = self._variable(name, place, "parameter")
        is_settable = settable_in_instantiated(variable) or settable_in_initialization_mode(variable)
        if (
            not is_settable
            or variable.causality == "structuralParameter"
            or variable.type in ("Binary", "Clock")
        ):
            raise ConfigError(f"{place}: the model does not let '{name}' be set")
        if variable.type == "String":
            return variable, text
        with contextlib.suppress(ValueError):
            value = _FLAGS[text.lower()] if text.lower() in _FLAGS else float(text)
            if math.isfinite(value) and (_is_real(variable) or value.is_integer()):
                low, high = float(variable.min or -math.inf), float(variable.max or math.inf)
                if not low <= value <= high:
                    raise ConfigError(f"{place}: '{name}' is {text}, but must be from {low:g} to {high:g}")
                return variable, value
        raise ConfigError(f"{place}: '{name}' is '{text}', which is not a value of the type {variable.type}")

    @contextlib.contextmanager
    def guarded(self, when: str) -> Iterator[None]:
        """Turn a failed FMI call into a `ModelFailure`. Every use of the instance needs this."""
        try:
            yield
        except FMICallException as error:
            self._is_sound = False
            raise ModelFailure(f"the model failed or diverged {when}: {error}") from None

    def start(self, settings: list[tuple[Any, Any]]) -> None:
        self._free()
        try:
            self._instance = instantiate_fmu(self._folder.name, self.description, "CoSimulation", logger=_log)
        except Exception as error:
            raise ConfigError(f"{self.path}: cannot be loaded: {error}") from None
        self._is_sound = False
        with self.guarded("at its start"):
            for variable, value in settings:
                if variable.causality != "input":
                    self.set(variable, value)
            if self._is_fmi2:
                self._instance.setupExperiment(startTime=0.0)
            self._instance.enterInitializationMode()
            for variable, value in settings:
                if variable.causality == "input":  # FMI 2 allows that no sooner
                    self.set(variable, value)
            self._instance.exitInitializationMode()
        self._is_sound = True

    def _access(self, way: str, variable: Any) -> Any:
        kind = variable.type if variable.type != "Enumeration" else "Integer" if self._is_fmi2 else "Int64"
        return getattr(self._instance, way + kind)

    def set(self, variable: Any, value: Any) -> None:
        if not _is_real(variable) and variable.type != "String":
            value = bool(value) if variable.type == "Boolean" else round(value)
        self._access("set", variable)([variable.valueReference], [value])

    def get(self, variable: Any) -> float:
        return float(self._access("get", variable)([variable.valueReference])[0])

    def step(self, now_s: float, step_s: float) -> None:
        outcome = self._instance.doStep(now_s, step_s)
        if not self._is_fmi2 and outcome[1]:
            raise ModelFailure(f"the model ended its simulation at {outcome[3]:.3f} s")


def _is_real(variable: Any) -> bool:
    return variable.type in ("Real", "Float32", "Float64")


def unit_of(variable: Any) -> str:
    return variable.unit or (variable.declaredType and variable.declaredType.unit) or ""
