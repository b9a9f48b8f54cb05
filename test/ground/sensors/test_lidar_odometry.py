"""Whole sweeps that a SLAM stack can use."""

import carla
import numpy as np
import pytest
from kiss_icp.config import KISSConfig
from kiss_icp.kiss_icp import KissICP

from support.ros import coordinates, ns, points
from support.system import CAR, System, matrix, moved
from support.tree import Tree

SPINNER = {"points_per_second": 160_000, "upper_fov": 10, "lower_fov": -20}


def rig(**attributes):
    lidar = {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"z": 2.4}, "range": 80}
    lidar |= {"rotation_frequency": 10, "points_per_second": 230_400, "dropoff_general_rate": 0, **attributes}
    sensors = [lidar, {"type": "sensor.pseudo.odom", "id": "odometry"}]
    start = {"x": -10, "y": -6.75, "z": 0.0}
    return [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "spawn_point": start, "sensors": sensors}]


@pytest.mark.parametrize(
    "step_s", [pytest.param(0.05, marks=pytest.mark.long), pytest.param(0.01, marks=pytest.mark.long), 0.03]
)
def test_a_10_hz_lidar_gives_10_whole_sweeps_a_second_at_any_tick_rate(step_s):
    per_column_s = 32 * 2000  # 200 columns a sweep, and a whole number of them in each tick
    with System(
        rig=rig(points_per_second=per_column_s, dropoff_zero_intensity=0), fixed_delta_seconds=step_s
    ) as system:
        clouds = system.ros.listen(f"{CAR}/lidar")
        system.ros.wait(lambda: len(clouds) >= 13)
        assert (ns(clouds[12]) - ns(clouds[0])) / 1e9 == pytest.approx(1.2, abs=1e-6)
        for cloud in clouds:
            table = points(cloud)
            lowest = table[table["ring"] == 0]
            azimuths_deg = np.sort(np.degrees(np.arctan2(lowest["y"], lowest["x"])))
            assert len(lowest) == 200 and np.diff(azimuths_deg) == pytest.approx(1.8, abs=0.01)
            assert table["time"].min() == 0 and 0.1 - step_s - 1e-4 <= table["time"].max() < 0.1


def test_deskewing_by_time_makes_a_wall_flat_at_10_m_s():
    with System(rig=rig(), fixed_delta_seconds=0.01) as system:
        houses = system.world.get_level_bbs(carla.CityObjectLabel.Buildings)
        house = max(houses, key=lambda box: box.location.x + box.extent.x)
        assert house.rotation.yaw % 90 == pytest.approx(0, abs=1e-3)
        corners = np.array([(v.x, -v.y) for v in house.get_world_vertices(carla.Transform())])
        wall_x, (south, north) = corners[:, 0].max(), (corners[:, 1].min(), corners[:, 1].max())
        system.pause()
        # The sweep begins and ends behind the car, so a wall there is seen at both ends of it.
        system.place("ego_vehicle", (wall_x + 8, (south + north) / 2, 0), 0, velocity=(10, 0, 0))
        tree, clouds = Tree(system.ros), system.ros.listen(f"{CAR}/lidar")
        for _ in range(4):
            system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 10})
            system.step(10)
        assert system.actor().get_velocity().length() == pytest.approx(10, abs=0.5)
        cloud = clouds[-1]
        local, times_s = coordinates(cloud), points(cloud)["time"]
        deskewed = np.empty_like(local)
        for time_s in np.unique(times_s):
            stamp_ns = min(
                (ns(m.transforms[0]) for m in tree.moving),
                key=lambda s, t=time_s: abs(s - ns(cloud) - 1e9 * t),
            )
            deskewed[times_s == time_s] = moved(
                tree.in_map("ego_vehicle/lidar", stamp_ns), local[times_s == time_s]
            )
        x, y, z = deskewed.T
        on_wall = (np.abs(x - wall_x) < 1.5) & (y > south + 0.3) & (y < north - 0.3) & (z > 0.5)
        print(
            f"{on_wall.sum()} points are within {100 * np.abs(x[on_wall] - wall_x).max():.2f} cm of the wall"
        )
        assert on_wall.sum() > 200 and np.abs(x[on_wall] - wall_x).max() < 0.02
        assert np.ptp(moved(tree.of(cloud), local)[on_wall, 0]) > 0.8  # as it came, it is not flat


@pytest.mark.long
# KISS-ICP stretches a cloud's times over the whole period, so at two ticks a sweep it deskews too far.
@pytest.mark.parametrize(("step_s", "deskew"), [(0.01, True), (0.05, False)])
def test_kiss_icp_ends_a_200_m_drive_with_turns_within_2_percent(step_s, deskew):
    with System(
        rig=rig(**SPINNER), settings={"ClockSpeed": 10}, real_time_factor=0, fixed_delta_seconds=step_s
    ) as system:
        ros, carla_map = system.ros, system.world.get_map()
        system.pause()
        clouds, odometry = ros.listen(f"{CAR}/lidar"), ros.listen(f"{CAR}/odometry")
        # East, left at the crossing, north, left again, and west.
        route = [(38, -6.75), (48, -4), (51.75, 7), (51.75, 58), (49, 68), (38, 71.75), (-30, 71.75)]
        assert all(carla_map.get_waypoint(carla.Location(x, -y), project_to_road=False) for x, y in route)
        system.step(round(0.2 / step_s))
        system.step_until(lambda: odometry and clouds)
        system.step()
        driven_m = 0.0
        while driven_m < 205:
            pose = matrix(ros.wait(lambda: odometry.at(system.now_ns())).pose.pose)
            while len(route) > 1 and np.linalg.norm(pose[:2, 3] - route[0]) < 5:
                route.pop(0)
            ahead, left, _ = moved(np.linalg.inv(pose), np.array([*route[0], 0.0]))
            ros.send(
                f"{CAR}/ackermann_cmd",
                {
                    "speed": 7,
                    "acceleration": 2,
                    "steering_angle": float(np.clip(np.arctan2(left, ahead), -0.45, 0.45)),
                },
            )
            system.step(round(0.15 / step_s))
            driven_m += system.actor().get_velocity().length() * 0.15
            assert system.now_ns() - ns(odometry[0]) < 100e9

        config = KISSConfig()
        config.registration.max_num_threads, config.registration.convergence_criterion = 1, 1e-3
        config.data.max_range, config.data.min_range, config.mapping.voxel_size = 80.0, 4.0, 1.0
        config.data.deskew = deskew
        kiss = KissICP(config)
        for cloud in clouds:
            kiss.register_frame(coordinates(cloud), points(cloud)["time"].astype(float))
        to_end_ns = 1e9 * (0.1 - step_s)  # it gives the pose at a sweep's end
        first, last = (
            matrix(min(odometry, key=lambda m, c=c: abs(ns(m) - ns(c) - to_end_ns)).pose.pose)
            for c in (clouds[0], clouds[-1])
        )
        truth = np.linalg.inv(first) @ last
        error_m = np.linalg.norm(kiss.last_pose[:3, 3] - truth[:3, 3])
        print(f"KISS-ICP ends {error_m:.2f} m off after {driven_m:.0f} m")
        assert truth[0, 0] < -0.9 and error_m < 0.02 * 200
