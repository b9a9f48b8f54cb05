"""Where the drone is, in both simulators' terms."""

import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import fix_of, pose_of, vector_of
from carla_air_ros.geo import AirSimGeography
from carla_air_ros.tools.probe.fixture import DRONE, Fixture, gap, in_map, transform, xyz
from carla_air_ros.tools.probe.verdict import REPORT_IT, Figures, Skip, at_least, at_most, near, probe

HIGH_M = 60.0


@probe(
    f"the default drone, and no other, is a CARLA actor of type {DRONE}",
    "The bridge then places the drones by their home points alone, and CARLA's sensors cannot ride one. "
    "Check that both ports belong to one CARLA-Air, v0.1.7 or later.",
    actors=near(1),
)
def drone_actor(fixture: Fixture) -> Figures:
    actors = fixture.world.get_actors().filter(DRONE)
    return {"actors": len(actors), "drones_in_settings": len(fixture.airsim_settings.drones)}


@probe(
    "simSetKinematics puts the drone where it is told, with that velocity",
    f"Resetting, set_entity_state and the tasks will misplace the drone. {REPORT_IT}",
    position_error_m=at_most(0.5),
    attitude_error_deg=at_most(5),
    velocity_error_m_s=at_most(1),
)
def teleport(fixture: Fixture) -> Figures:
    fixture.hover(HIGH_M)
    pose, velocity_ned = transform(fixture.above_site(HIGH_M) + (3, -7, 5), yaw=115), (2.0, -1.5, -1.0)
    fixture.put_drone(pose, velocity_ned)
    state = fixture.air.physics()
    pose_ned = pose_of(state)
    error_m, error_deg = gap(frames.map_from_ned_pose(pose_ned, fixture.origin_in_map), in_map(pose))
    return {
        "position_error_m": error_m,
        "attitude_error_deg": error_deg,
        "velocity_error_m_s": math.dist(vector_of(state["linear_velocity"]), velocity_ned),
    }


@probe(
    "between ticks simGetVehiclePose stands still, while the physics runs ahead",
    f"The NED origin is measured wrongly for a moving drone: start the bridge with it at rest. {REPORT_IT}",
    pawn_moved_m=at_most(0.001),
    physics_moved_m=at_least(0.2),
)
def pawn_and_physics(fixture: Fixture) -> Figures:
    air = fixture.air
    fixture.put_drone(transform(fixture.above_site(HIGH_M)), (3.0, 1.0, 0.0))
    fixture.tick()
    pawn, physics = air.pawn_ned().position, vector_of(air.physics()["position"])
    air.let_run(0.4)
    return {
        "pawn_moved_m": math.dist(pawn, air.pawn_ned().position),
        "physics_moved_m": math.dist(physics, vector_of(air.physics()["position"])),
    }


@probe(
    "NED is map turned half about x: the origin comes out the same wherever the drone is",
    f"odom_ned, flight commands, GPS, AirSim's lidar and further drones will be misplaced. {REPORT_IT}",
    origin_spread_m=at_most(0.01),
    drone_moved_m=at_least(10),
)
def calibration(fixture: Fixture) -> Figures:
    origins, places = [], []
    for offset_m in ((0, 0, 0), (31, 0, 7), (-5, 19, 23)):
        fixture.put_drone(transform(fixture.above_site(HIGH_M) + offset_m, yaw=40), (2.0, -1.0, 0.0))
        origins.append(fixture.measure_origin())
        places.append(xyz(fixture.drone.get_location()))
    x, y, z = origins[0]
    return {
        "origin_spread_m": np.ptp(origins, axis=0).max(),
        "drone_moved_m": np.ptp(places, axis=0).min(),
        **{"origin_x_m": x, "origin_y_m": y, "origin_z_m": z},
    }


@probe(
    "AirSim's quaternion (w, x, y, z) is (w, x, -y, -z) in map",
    f"The attitude of the drone's IMU, its cameras and further drones will be wrong. {REPORT_IT}",
    axes_error_deg=at_most(0.2),
)
def attitude(fixture: Fixture) -> Figures:
    errors_deg, tilts_deg = [], []
    for roll, pitch, yaw in ((20, 35, 50), (-40, 15, -125)):
        fixture.put_drone(transform(fixture.above_site(HIGH_M), roll, pitch, yaw))
        actor = fixture.tick().find(fixture.drone.id).get_transform()
        ours = frames.flu_from_frd_pose(fixture.air.pawn_ned()).orientation
        # CARLA's own axis vectors are the oracle, so that no Euler convention is assumed.
        for axis, theirs in (((1, 0, 0), actor.get_forward_vector()), ((0, 0, 1), actor.get_up_vector())):
            chord = math.dist(frames.rotate(ours, axis), frames.ros_from_carla_vector(xyz(theirs)))
            errors_deg.append(math.degrees(2 * math.asin(min(chord / 2, 1.0))))
        tilts_deg.append(math.degrees(math.acos(min(actor.get_up_vector().z, 1.0))))
    if max(tilts_deg) < 2 and max(errors_deg) < 0.2:
        raise Skip("the drone levels out before a tick shows it, so only its yaw could be seen to agree")
    return {"axes_error_deg": max(errors_deg), "tilt_deg": max(tilts_deg)}


@probe(
    "a home point, taken about OriginGeopoint, is the NED origin, half a drone higher",
    f"Drones other than the default one will be misplaced in map: use only that one. {REPORT_IT}",
    level_error_m=at_most(0.5),
    home_above_origin_m=(-0.1, 1.0),
)
def home_point(fixture: Fixture) -> Figures:
    fixture.require_simple_flight()  # an autopilot reports a home point of its own
    home = fix_of(fixture.air.call("getHomeGeoPoint", ""))
    home_in_map = frames.map_from_ned_vector(
        AirSimGeography(fixture.airsim_settings.origin).position_ned(home)
    )
    x, y, z = frames.subtract(home_in_map, fixture.origin_in_map)
    return {"level_error_m": math.hypot(x, y), "home_above_origin_m": z}


@probe(
    "CARLA's camera and lidar ride the drone, at its pose of the same tick, and see past its airframe",
    "A rig's sensors on the drone will lag its TF, or be blind. Mount them further from the body, or use "
    f"AirSim's own sensors. {REPORT_IT}",
    position_error_m=at_most(0.01),
    attitude_error_deg=at_most(0.2),
    lidar_points_beyond_airframe=at_least(100),
)
def riding_sensors(fixture: Fixture) -> Figures:
    fixture.hover(6)
    mount = transform((0.3, 0.1, -0.4), pitch=-20, yaw=15)
    camera = fixture.sensor("camera.depth", mount, fixture.drone, image_size_x=64, image_size_y=64)
    beams = {"range": 50, "upper_fov": -20, "lower_fov": -60, "rotation_frequency": 20}
    lidar = fixture.sensor("lidar.ray_cast", mount, fixture.drone, **beams)
    gaps, counts = [], []
    for step in range(4):
        fixture.put_drone(transform(fixture.above_site(6 + step), 10, -5, 25 * step))
        snapshot = fixture.tick()
        expected = frames.compose(fixture.drone_in_map(snapshot), in_map(mount))
        gaps += [gap(in_map(feed.at(snapshot).transform), expected) for feed in (camera, lidar)]
        points = np.frombuffer(lidar.at(snapshot).raw_data, "<f4").reshape(-1, 4)[:, :3]
        counts.append(np.count_nonzero(np.linalg.norm(points, axis=1) > 1.5))
    error_m, error_deg = np.max(gaps, axis=0)
    return {
        "position_error_m": error_m,
        "attitude_error_deg": error_deg,
        "lidar_points_beyond_airframe": min(counts),
    }


PROBES = [drone_actor, teleport, pawn_and_physics, calibration, attitude, home_point, riding_sensors]
