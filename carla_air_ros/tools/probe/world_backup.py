"""The world as it was found, and the way back to it from whatever state a probe has left."""

import time
from typing import Any

import carla

from carla_air_ros.aerial.airsim_types import pose_of, vector_of
from carla_air_ros.frames import ZERO
from carla_air_ros.tools.probe.airsim_client import AirSimClient

_CHANGED_SETTINGS = (
    *("synchronous_mode", "fixed_delta_seconds", "no_rendering_mode"),
    *("max_substep_delta_time", "max_substeps"),
)
_FLYING = 1
_PAUSE_FOLLOWS_S = 0.1
_TRAFFIC_MANAGER_CYCLE_S = 0.25


def save_drone(air: AirSimClient) -> dict[str, Any]:
    state = air.call("getMultirotorState", "")
    return {
        "has_api_control": air.call("isApiControlEnabled", ""),
        "is_flying": state["landed_state"] == _FLYING,
        "kinematics": air.physics(),
    }


def save_settings(world: Any) -> dict[str, Any]:
    settings = world.get_settings()
    return {name: getattr(settings, name) for name in _CHANGED_SETTINGS}


def apply_settings(world: Any, values: dict[str, Any]) -> None:
    settings = world.get_settings()
    for name, value in values.items():
        setattr(settings, name, value)
    world.apply_settings(settings)


def destroy(actors: list[Any]) -> None:
    """Destroy actors between synchronous ticks. A Traffic Manager aborts if a car goes while it reads it."""
    if any(isinstance(actor, carla.Vehicle) for actor in actors):
        time.sleep(_TRAFFIC_MANAGER_CYCLE_S)
    for actor in sorted(actors, key=lambda actor: -actor.id):  # sensors before their cars
        if isinstance(actor, carla.Sensor):
            actor.stop()
        if not actor.destroy():
            raise RuntimeError(f"{actor.type_id} {actor.id} could not be destroyed")


def restore_world(
    client: Any, air: AirSimClient | None, settings: dict[str, Any], mark: str, timeout_s: float
) -> None:
    world = client.get_world()
    if world.get_settings().synchronous_mode and air is not None:
        # A simContinueForTime that was cut off ends at the next tick, and pauses the game once more.
        next_tick = air.send("listVehicles")
        air.call("ping")
        client.apply_batch([], True)
        air.answers(next_tick, air.timeout_s)
        time.sleep(_PAUSE_FOLLOWS_S)
        air.call("simPause", False)
    apply_settings(world, settings)
    world.wait_for_tick(timeout_s)
    if ours := [actor for actor in world.get_actors() if actor.attributes.get("role_name") == mark]:
        apply_settings(world, {"synchronous_mode": True})
        try:
            destroy(ours)
            world.tick(timeout_s)
        finally:
            apply_settings(world, settings)


def restore_fovs(air: AirSimClient, fovs_deg: dict[str, float]) -> None:
    """Restore the fields of view. Each call needs a tick, so the world must be running."""
    for camera, fov_deg in fovs_deg.items():
        air.wait(air.send_fov(camera, fov_deg))


def restore_drone(air: AirSimClient, drone: dict[str, Any], is_paused: bool) -> None:
    """Put the drone back. Another client's command cannot be restored, so the drone hovers instead."""
    hovers = drone["has_api_control"] and drone["is_flying"]
    pose_ned, velocity_ned = pose_of(drone["kinematics"]), vector_of(drone["kinematics"]["linear_velocity"])
    air.call("cancelLastTask", "")
    if hovers:
        air.take_control()
        air.fly()
    else:
        air.take_control(False)
    air.let_run(0.3)  # for the motors to settle, or to stop
    air.teleport(pose_ned, ZERO if hovers else velocity_ned)
    air.take_control(drone["has_api_control"])
    air.end_moves()
    if is_paused:
        air.answers(air.send("listVehicles"), air.timeout_s)  # a tick, which moves the visible drone
        air.call("simPause", True)
        air.place(pose_ned, ZERO if hovers else velocity_ned)
