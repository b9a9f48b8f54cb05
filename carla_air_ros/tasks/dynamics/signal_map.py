"""Reads the YAML file that ties a model's variables to a car. It knows nothing of the FMU yet."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Vector
from carla_air_ros.names import suggestion
from carla_air_ros.rig.document import Section
from carla_air_ros.tasks.dynamics.units import ANGLE, LENGTH, RATE, SPEED, UNITS

FORMAT_VERSION = 1
MAX_FILE_BYTES = 100_000
MAX_REFERENCE_M = 10.0
INPUTS = ("throttle", "brake", "steer", "hand_brake", "reverse", "gear")
OUTPUTS = {
    **dict.fromkeys(("x", "y", "z"), LENGTH),
    **dict.fromkeys(("roll", "pitch", "yaw"), ANGLE),
    **dict.fromkeys(("vx", "vy", "vz"), SPEED),
    **dict.fromkeys(("roll_rate", "pitch_rate", "yaw_rate"), RATE),
}
_NEEDED_OUTPUTS = ("x", "y", "yaw")
_KEYS = ("version", "step_s", "reference_point_m", "parameters", "inputs", "outputs", "extras")


class Signal(NamedTuple):
    """A variable of the model, as the signal map names it.

    The value goes through `scale` and then `offset`, on its way in or out. `place` is for error messages.
    """

    name: str
    place: str
    unit: str = ""
    scale: float | None = None
    offset: float = 0.0


class Setting(NamedTuple):
    """The value of a model's parameter as text, and where the user gave it."""

    text: str
    place: str


@dataclass(frozen=True)
class SignalMap:
    """The checked content of a signal map file."""

    step_s: float | None
    reference_point_m: Vector
    parameters: dict[str, Setting]
    inputs: dict[str, Signal]
    outputs: dict[str, Signal]
    extras: dict[str, Signal]


class _Loader(yaml.BaseLoader):
    """A YAML loader that keeps values as text, so that `on` can be a name and 1e-3 can be a number."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        values = super().construct_mapping(node, deep)
        seen: set[str] = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return values

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuse an alias of a list or a mapping.

        A few aliases of aliases can stand for more than any memory holds.
        """
        is_alias, mark = self.check_event(yaml.AliasEvent), self.get_mark()
        node = super().compose_node(parent, index)
        if is_alias and not isinstance(node, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="an alias may stand for one value only", problem_mark=mark)
        return node


def _document(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 1000} kB")
        values = yaml.load(data, _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        if any(sign in str(error.problem) for sign in ("'%'", "'['")):
            hint = "; put quotes around a name or unit that has this sign"
        hint = "; it holds a no-break space" if "\N{NO-BREAK SPACE}".encode() in data else hint
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: not text in UTF-8; save it so") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply") from None
    return _mapping(values, str(path), _KEYS)


def _mapping(values: Any, place: str, keys: Collection[str] | None = None) -> Section:
    if not isinstance(values := values or {}, dict):
        raise ConfigError(f"{place}: expected lines of the form 'name: value'")
    for key in values:
        if keys is not None and key not in keys:
            hint = suggestion(key, keys) or f"; it takes {', '.join(keys)}"
            hint = "; put a space after the colon" if ":" in key else hint
            raise ConfigError(f"{place}: '{key}' is unknown here{hint}")
    return Section(values, place)


def _signal(value: Any, place: str) -> Signal:
    entry = _mapping(
        {"signal": value} if isinstance(value, str) else value, place, ("signal", *Signal._fields[2:])
    )
    name, unit = entry.values.get("signal"), str(entry.values.get("unit", ""))
    if not name or not isinstance(name, str):
        entry.refuse("give the model's variable, as 'signal: NAME'")
    if unit and unit not in UNITS:
        hint = suggestion(unit, UNITS) or f"; the known ones are {', '.join(UNITS)}"
        entry.refuse(f"the unit '{unit}' is unknown{hint}")
    scale = entry.number("scale") if "scale" in entry.values else None
    return Signal(name, place, unit, scale, entry.number("offset"))


def read(path: Path) -> SignalMap:
    top = _document(path)

    def section(key: str, keys: Collection[str] | None = None) -> dict[str, Any]:
        return _mapping(top.values.get(key), f"{path}, {key}", keys).values

    def signals(key: str, keys: Collection[str] | None = None) -> dict[str, Signal]:
        return {name: _signal(value, f"{path}, {key}, {name}") for name, value in section(key, keys).items()}

    if top.number("version") != FORMAT_VERSION:
        top.refuse(f"it needs the line 'version: {FORMAT_VERSION}', the only format that this release reads")
    point = top.values.get("reference_point_m", [0, 0, 0])
    if not isinstance(point, list) or len(point) != 3:
        top.refuse("'reference_point_m' must be three numbers in square brackets")
    x, y, z = map(Section(dict(zip("xyz", point, strict=True)), f"{path}, reference_point_m").number, "xyz")
    if max(map(abs, (x, y, z))) > MAX_REFERENCE_M:
        top.refuse(
            f"'reference_point_m' is [{x:g}, {y:g}, {z:g}], over {MAX_REFERENCE_M:g} m from the middle. "
            "Give it in metres, with decimal points."
        )
    inputs, outputs = signals("inputs", INPUTS), signals("outputs", OUTPUTS)
    for (name, signal), (other_name, other) in itertools.combinations(inputs.items(), 2):
        if signal.name == other.name:
            top.refuse(f"the inputs {name} and {other_name} both set '{signal.name}'")
    if missing := [name for name in _NEEDED_OUTPUTS if name not in outputs]:
        top.refuse(f"'outputs' lacks {', '.join(missing)}")
    return SignalMap(
        top.number("step_s") if "step_s" in top.values else None,
        (x, y, z),
        {name: Setting(str(text), f"{path}, parameters") for name, text in section("parameters").items()},
        inputs,
        outputs,
        signals("extras"),
    )
