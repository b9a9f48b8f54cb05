"""An FMU as a car: pedals in, and motion in `map` out. No ROS."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.dynamics.fmu import Fmu, ModelFailure, unit_of
from carla_air_ros.tasks.dynamics.signal_map import OUTPUTS, Signal, SignalMap
from carla_air_ros.tasks.dynamics.twist_check import TwistCheck
from carla_air_ros.tasks.dynamics.units import RATIO, UNITS, Unit

DEFAULT_STEP_S = 0.001
MAX_INNER_STEPS = 10_000
# No car does more, so a model that does has diverged.
MAX_SPEED_M_S, MAX_RATE_RAD_S = 200.0, 50.0
_POSE, _TWIST = tuple(OUTPUTS)[:6], tuple(OUTPUTS)[6:]


class ModelState(NamedTuple):
    """The pose of the car's origin in `map`, and its twist in the body."""

    pose: Pose
    velocity: Vector
    angular_velocity: Vector
    extras: dict[str, float]


class _Mapping(NamedTuple):
    """One of the model's variables, and the linear map between its value and ours."""

    variable: Any
    gain: float
    offset: float


def _units(signal: Signal, variable: Any) -> tuple[Unit | None, Unit | None]:
    """The unit in the signal map, and the unit that the model declares, where each is known."""
    given, declared = UNITS.get(signal.unit), UNITS.get(unit_of(variable))
    if given and declared and given.quantity != declared.quantity:
        raise ConfigError(
            f"{signal.place}: '{signal.name}' is in {unit_of(variable)}, which is not {given.quantity}"
        )
    return given, declared


def _input_mapping(fmu: Fmu, signal: Signal) -> _Mapping:
    variable = fmu.signal(signal.name, signal.place, is_input=True)
    given, declared = _units(signal, variable)
    if given and not declared and unit_of(variable):
        raise ConfigError(
            f"{signal.place}: cannot convert to the model's '{unit_of(variable)}'; give no unit"
        )
    factor = given.in_si / declared.in_si if given and declared else 1.0
    scale, unit = signal.scale, given or declared
    if scale is None and unit and unit.quantity != RATIO:
        raise ConfigError(
            f"{signal.place}: '{signal.name}' is {unit.quantity}, so it needs a scale: "
            f"its value in {signal.unit or unit_of(variable)} at an input of 1"
        )
    if scale is None:
        scale = 1 / unit.in_si if unit else 1.0
    return _Mapping(variable, scale * factor, signal.offset * factor)


def _output_mapping(fmu: Fmu, signal: Signal, quantity: str | None = None) -> _Mapping:
    variable = fmu.signal(signal.name, signal.place, is_input=False)
    (given, declared), own = _units(signal, variable), unit_of(variable)
    if given and declared and given != declared:
        raise ConfigError(
            f"{signal.place}: the model says that '{signal.name}' is in {own}, not {signal.unit}"
        )
    unit = given or declared
    if quantity and unit and unit.quantity != quantity:
        raise ConfigError(
            f"{signal.place}: '{signal.name}' is in {signal.unit or own}, which is not {quantity}"
        )
    if quantity and own and not unit:
        raise ConfigError(
            f"{signal.place}: the model's unit '{own}' is unknown; say what it is, as 'unit: deg'"
        )
    factor = unit.in_si if unit else 1.0
    return _Mapping(
        variable, factor if signal.scale is None else signal.scale * factor, signal.offset * factor
    )


def _whole_steps(span_s: float, step_s: float) -> int:
    """The number of steps in a span, or 0 if that is no whole number."""
    count = round(min(span_s / step_s, 1e18))
    return count if math.isclose(count * step_s, span_s, rel_tol=1e-7) else 0


def _inner_step_s(fmu: Fmu, signals: SignalMap) -> float:
    fixed_s = float(fmu.description.coSimulation.fixedInternalStepSize or 0)
    preferred_s = float(getattr(fmu.description.defaultExperiment, "stepSize", None) or 0)
    step_s = (fixed_s or preferred_s or DEFAULT_STEP_S) if signals.step_s is None else signals.step_s
    if not step_s > 0:
        raise ConfigError(f"step_s is {step_s:g}, but must be above 0")
    if fixed_s and not _whole_steps(step_s, fixed_s):
        raise ConfigError(
            f"step_s is {step_s:g}, which is no multiple of the model's fixed step of {fixed_s:g} s"
        )
    return step_s


def _level(pose: Pose) -> Pose:
    return Pose(pose.position, frames.quaternion_from_rpy(0.0, 0.0, frames.yaw_of(pose.orientation)))


def _twist_between(before: Pose, after: Pose, seconds: float) -> tuple[float, ...]:
    """The mean twist from one pose to another, in the later pose's axes."""
    back, (x, y, z, w) = frames.relative(after, before)
    sine = math.hypot(x, y, z)
    per_sine = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return (*frames.scale(back, -1 / seconds), *frames.scale((x, y, z), -per_sine / seconds))


class FmuVehicle:
    """An FMU with its signal map, which moves like a car. All names and units are checked at the start."""

    def __init__(self, fmu: Fmu, signals: SignalMap) -> None:
        self._fmu = fmu
        self._settings = [fmu.setting(name, *setting) for name, setting in signals.parameters.items()]
        self._inputs = {name: _input_mapping(fmu, signal) for name, signal in signals.inputs.items()}
        self._outputs = {name: _output_mapping(fmu, s, OUTPUTS[name]) for name, s in signals.outputs.items()}
        self._extras = {name: _output_mapping(fmu, signal) for name, signal in signals.extras.items()}
        self.has_inputs, self.has_extras = bool(self._inputs), bool(self._extras)
        self._twist_check = TwistCheck()
        self._origin_in_reference = Pose(frames.scale(signals.reference_point_m, -1.0))
        self._world_in_map = Pose()  # the model's own
        self._steps = 0
        self.step_s = _inner_step_s(fmu, signals)
        fmu.start(self._settings)  # now, since it may fail, or take longer than a tick would wait

    @property
    def seconds(self) -> float:
        """The model's own time."""
        return self._steps * self.step_s

    def steps_in(self, tick_s: float) -> int:
        if tick_s / self.step_s > MAX_INNER_STEPS + 0.5:
            raise ConfigError(f"a tick of {tick_s:g} s is over the limit of {MAX_INNER_STEPS:,} inner steps")
        if not (count := _whole_steps(tick_s, self.step_s)):
            raise ConfigError(
                f"the tick of {tick_s:g} s is no multiple of the inner step of {self.step_s:g} s. "
                "Change step_s in the signal map, or the bridge's fixed_delta_seconds."
            )
        return count

    def start(self, car: Pose) -> None:
        """Restart the model, and align its first position and heading with the car's. Its z stays up."""
        if self._steps:
            self._fmu.start(self._settings)
            self._steps = 0
        with self._fmu.guarded("at its start"):
            first = frames.compose(self._pose(), self._origin_in_reference)
        self._world_in_map = frames.compose(_level(car), frames.relative(_level(first), Pose()))

    def _read(self, mapping: _Mapping) -> float:
        if not math.isfinite(value := self._fmu.get(mapping.variable) * mapping.gain + mapping.offset):
            raise self._diverged(f"'{mapping.variable.name}' is {value}")
        return value

    def _diverged(self, cause: str) -> ModelFailure:
        return ModelFailure(
            f"the model diverged at {self.seconds:.3f} s: {cause}. Check its parameters and units, "
            "or try a smaller step_s."
        )

    def _pose(self) -> Pose:
        x, y, z, *angles = (
            self._read(self._outputs[name]) if name in self._outputs else 0.0 for name in _POSE
        )
        return Pose((x, y, z), frames.quaternion_from_rpy(*angles))

    def _run(self, steps: int) -> None:
        for _ in range(steps):
            self._fmu.step(self.seconds, self.step_s)
            self._steps += 1

    def advance(self, pedals: Mapping[str, float], steps: int) -> ModelState:
        """Run some inner steps with constant pedals. A positive `steer` is to the left."""
        with self._fmu.guarded(f"in the tick after {self.seconds:.3f} s"):
            for name, mapping in self._inputs.items():
                self._fmu.set(mapping.variable, pedals[name] * mapping.gain + mapping.offset)
            first = self._pose()
            self._run(steps - 1)
            before = self._pose()
            self._run(1)
            pose = self._pose()
            vx, vy, vz, wx, wy, wz = (
                self._read(self._outputs[name]) if name in self._outputs else differenced
                for name, differenced in zip(_TWIST, _twist_between(before, pose, self.step_s), strict=True)
            )
            extras = {name: self._read(mapping) for name, mapping in self._extras.items()}
        speed_m_s = max(
            math.hypot(vx, vy, vz), math.dist(first.position, pose.position) / (steps * self.step_s)
        )
        if speed_m_s > MAX_SPEED_M_S:
            raise self._diverged(f"it moves at {speed_m_s:.4g} m/s, and the limit is {MAX_SPEED_M_S:g}")
        if (rate := math.hypot(wx, wy, wz)) > MAX_RATE_RAD_S:
            raise self._diverged(f"it turns at {rate:.4g} rad/s, and the limit is {MAX_RATE_RAD_S:g}")
        tick_s = steps * self.step_s
        self._twist_check.compare((vx, vy, vz, wx, wy, wz), _twist_between(first, pose, tick_s), tick_s)
        velocity = frames.add((vx, vy, vz), frames.cross((wx, wy, wz), self._origin_in_reference.position))
        in_map = frames.compose(self._world_in_map, frames.compose(pose, self._origin_in_reference))
        return ModelState(in_map, velocity, (wx, wy, wz), extras)
