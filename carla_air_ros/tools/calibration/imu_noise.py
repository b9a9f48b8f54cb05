"""The noise that each simulator adds to an IMU, in the continuous-time units of Kalibr's model."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from carla_air_ros.rig.document import Section

AIRSIM_GRAVITY_M_S2, CARLA_GRAVITY_M_S2 = 9.80665, 9.81
_AIRSIM_STEP_S, _AIRSIM_LEAST_SAMPLE_S = 0.003, 0.001


class ImuNoise(NamedTuple):
    """An IMU's white noise and the random walk of its biases. The fields are Kalibr's keys."""

    accelerometer_noise_density: float  # m/s²/√Hz
    accelerometer_random_walk: float  # m/s³/√Hz
    gyroscope_noise_density: float  # rad/s/√Hz
    gyroscope_random_walk: float  # rad/s²/√Hz

    def at_least(self, least: "ImuNoise") -> "ImuNoise":
        return ImuNoise(*map(max, self, least))


# A filter that is told of no noise stops believing its cameras, though integrating samples is never exact.
# This is a little less than the noise of AirSim's default IMU.
LEAST_NOISE = ImuNoise(2e-3, 1e-5, 8e-5, 9e-7)


def airsim_step_s(clock_speed: float) -> float:
    """AirSim samples its IMUs at each physics step. It slows its clock down by making the steps shorter."""
    return _AIRSIM_STEP_S * min(clock_speed, 1.0)


def airsim_noise(settings: Section, clock_speed: float, rate_hz: float) -> ImuNoise:
    """The noise of an AirSim IMU with this part of settings.json, if it is read at `rate_hz`.

    A sample's noise depends on the physics step. Each sample that the bridge skips is lost to the
    estimator's average, so the density is above the one in the settings.
    """
    per_density = 1 / math.sqrt(max(airsim_step_s(clock_speed), _AIRSIM_LEAST_SAMPLE_S) * rate_hz)

    def walk(prefix: str, stability: float, tau_s: float) -> float:
        if (tau_s := settings.number(f"{prefix}BiasStabilityTau", tau_s)) <= 0:
            settings.refuse(f"{prefix}BiasStabilityTau must be above 0")
        return abs(settings.number(f"{prefix}BiasStability", stability)) / math.sqrt(tau_s)

    # The settings are in thousandths of g, millionths of g, degrees per root hour, and degrees per hour.
    return ImuNoise(
        abs(settings.number("VelocityRandomWalk", 0.24)) * 1e-3 * AIRSIM_GRAVITY_M_S2 * per_density,
        walk("Accel", 36.0, 800.0) * 1e-6 * AIRSIM_GRAVITY_M_S2,
        math.radians(abs(settings.number("AngularRandomWalk", 0.3))) / 60 * per_density,
        math.radians(walk("Gyro", 4.6, 500.0)) / 3600,
    )


def carla_noise(attributes: Mapping[str, str], rate_hz: float) -> ImuNoise:
    """The noise of a CARLA IMU, on its worst axis. CARLA's noise is per sample, and its bias is constant."""

    def density(instrument: str) -> float:
        stddevs = (abs(float(attributes.get(f"noise_{instrument}_stddev_{axis}", 0))) for axis in "xyz")
        return max(stddevs) / math.sqrt(rate_hz)

    return ImuNoise(density("accel"), 0.0, density("gyro"), 0.0)
