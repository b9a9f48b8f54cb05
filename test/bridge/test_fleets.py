"""Many vehicles, many bridges, and the names that planning stacks want."""

from pathlib import Path

import numpy as np
import pytest

from support.ros import ns, xyz
from support.system import CAR, System, matrix, true_matrix
from support.tree import Tree

CONFIG = Path(__file__).parents[2] / "config"
EYE = {"type": "sensor.camera.rgb", "id": "eye", "image_size_x": 32, "image_size_y": 24}
ODOMETRY = {"type": "sensor.pseudo.odom", "id": "odometry"}
CAMERAS = {
    "eye": {
        "X": 0.3,
        "Y": 0,
        "Z": 0,
        **{"Pitch": 0, "Roll": 0, "Yaw": 0},
        "CaptureSettings": [{"ImageType": 0, "Width": 32, "Height": 24, "FOV_Degrees": 90}],
    }
}
NUMBERS = range(1, 5)


@pytest.mark.long
def test_four_cars_and_four_drones_with_the_same_sensor_names_share_no_topic_or_frame():
    rig = [{"type": "vehicle.audi.tt", "id": f"car{n}", "sensors": [EYE, ODOMETRY]} for n in NUMBERS]
    drones = {
        f"drone{n}": {"VehicleType": "SimpleFlight", "X": 7 * n, "Y": -3 * n, "Z": -n, "Cameras": CAMERAS}
        for n in NUMBERS
    }
    sandbox = {"ned_origin": (400, -300, 20)}
    with System(
        rig=rig, settings={"ClockSpeed": 5, "Vehicles": drones}, sandbox=sandbox, lockstep=True
    ) as system:
        ros, tree = system.ros, Tree(system.ros)
        system.pause()
        ros.do("/reset_simulation")
        topics = [
            t
            for n in NUMBERS
            for t in (
                f"/carla/car{n}/eye/image",
                f"/airsim_node/drone{n}/eye/Scene",
                f"/airsim_node/drone{n}/magnetometer/magnetometer",
            )
        ]
        messages = system.capture(*map(ros.listen, topics))
        assert len({message.header.frame_id for message in messages}) == 12
        assert all(
            ros.node.count_publishers(t) <= 1
            for t in ros.topics()
            if t.startswith(("/carla/", "/airsim_node/"))
        )
        assert all(len(parents) == 1 for parents in tree.parents.values())
        for n in NUMBERS:
            assert tree.in_map(f"car{n}", system.now_ns()) == pytest.approx(
                true_matrix(system.actor(f"car{n}")), abs=1e-3
            )
            assert tree.in_map(f"drone{n}/odom_ned", 0)[:3, 3] == pytest.approx(
                (400 + 7 * n, 300 + 3 * n, 20 + n), abs=0.01
            )

        def velocities():
            return np.array([xyz(system.state(f"drone{n}").twist.linear) for n in NUMBERS])

        system.step(40)
        for _ in range(50):
            command = {"vehicle_names": ["drone2", "drone4"], "vel_cmd.twist.linear.y": 2}
            ros.send("/airsim_node/group_of_robots/vel_cmd_world_frame", command)
            system.step()
        assert velocities()[:, 1] == pytest.approx((0, -2, 0, -2), abs=0.2)
        for _ in range(25):
            ros.send("/airsim_node/all_robots/vel_cmd_body_frame", {"twist.linear.z": -1})
            system.step()
        assert velocities()[:, 2] == pytest.approx(1, abs=0.1)
        # All four fly and take images within the few threads of AirSim's server.
        images = [ros.listen(f"/airsim_node/drone{n}/eye/Scene", keep=ns) for n in NUMBERS]
        ros.wait(lambda: system.step() and all(images))
        for n in NUMBERS:
            ros.send(f"/airsim_node/drone{n}/cmd_vel", {"linear.x": 0.1})
        stamps = [system.step() for _ in range(8)]
        ros.wait(lambda: all(heard[-8:] == stamps for heard in images))
        assert ros.call("/airsim_node/group_of_robots/land", {"vehicle_names": ["drone3"]}).success
        system.step(40)
        assert velocities()[:, 2] == pytest.approx((0, 0, -1, 0), abs=0.15)
        assert not ros.call("/airsim_node/group_of_robots/land", {"vehicle_names": ["drone9"]}).success
        heights = [system.state(f"drone{n}").pose.position.z for n in NUMBERS]
        answer = ros.begin("/airsim_node/all_robots/takeoff", {"wait_on_last_task": True})
        system.step_until(answer.done)
        assert answer.result().success
        assert [
            system.state(f"drone{n}").pose.position.z - h for n, h in zip(NUMBERS, heights, strict=True)
        ] == pytest.approx([3] * 4, abs=0.5)


@pytest.mark.long
def test_two_bridges_live_in_one_graph_under_namespaces():
    with (
        System(start=False, rig="nav2") as one,
        System(start=False, rig="nav2", apart=True, fixed_delta_seconds=0.04) as two,
    ):
        two.domain_id, ros = one.domain_id, one.ros
        one.start(arguments=["-r", "__ns:=/one"])
        two.start(arguments=["-r", "__ns:=/two"], spawn_point_ego_vehicle="400,300,0.2,0,0,30")
        clocks = ros.listen("/one/clock"), ros.listen("/two/clock")
        ros.do("/one/set_simulation_state", {"state.state": 2})
        paused_ns = one.now_ns()
        two.run(1.0)
        assert one.now_ns() == paused_ns
        ros.do("/one/step_simulation", {"steps": 3})
        ros.wait(lambda: min(map(len, clocks)) > 2)
        assert [ns(clock[-1]) - ns(clock[-2]) for clock in clocks] == pytest.approx((50e6, 40e6), abs=5)
        tree, odometry = Tree(ros, "/two"), ros.listen("/two/airsim_node/SimpleFlight/odometry")
        ros.wait(lambda: len(odometry) > 5)
        assert tree.in_map("ego_vehicle", ns(odometry[-1]))[:2, 3] == pytest.approx((400, 300), abs=0.01)
        names = [*ros.topics(), *dict(ros.node.get_service_names_and_types())]
        assert {name for name in names if not name.startswith(("/one/", "/two/", "/test/"))} == {
            "/rosout",
            "/parameter_events",
        }


@pytest.mark.long
def test_a_seed_repeats_the_background_traffic_which_moves():
    def scene(seed):
        with System(
            rig="empty", traffic_vehicles=5, traffic_walkers=4, seed=seed, real_time_factor=0
        ) as system:
            system.pause()
            system.ros.do("/reset_simulation")
            names = system.ros.do("/get_entities", {"filters.filter": "^(traffic|walker)_"}).entities
            starts = np.array([xyz(system.state(name).pose.position)[:2] for name in names])
            system.play()
            system.run(6.0)
            ends = np.array([xyz(system.state(name).pose.position)[:2] for name in names])
            assert len(names) == 9 and (np.linalg.norm(ends - starts, axis=1) > 1).sum() >= 7
            return starts

    assert scene(3) == pytest.approx(scene(3)) != scene(4)


def test_the_nav2_preset_gives_rep_105_frames_a_scan_and_room_for_a_localizer():
    with System(
        start=False,
        external_frames="odom",
        enable_stamped_cmd_vel=True,
        spawn_point_ego_vehicle="400,300,0,0,0,90",
    ) as system:
        system.start(arguments=["--params-file", str(CONFIG / "nav2.yaml")])
        ros, tree = system.ros, Tree(system.ros)
        system.pause()
        system.spawn("vehicle.carlamotors.carlacola", (394, 315, 0))
        system.step(3)
        scan, odometry = system.capture(ros.listen(f"{CAR}/laser/scan"), ros.listen(f"{CAR}/odometry"))
        assert (scan.header.frame_id, odometry.child_frame_id) == ("laser", "base_link")
        ros.wait(lambda: {"laser", "base_link"} <= set(tree.parents))
        assert (tree.parents["laser"], tree.parents["base_link"], tree.parents.get("odom")) == (
            {"base_link"},
            {"odom"},
            None,
        )
        ranges, angles = (
            np.array(scan.ranges),
            scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges)),
        )
        assert angles[-1] == pytest.approx(scan.angle_max, abs=1e-4) and np.isposinf(ranges[angles < 0]).all()
        ahead, left = (ranges[np.isfinite(ranges)] * f(angles[np.isfinite(ranges)]) for f in (np.cos, np.sin))
        assert (ahead.min(), left.min(), left.max()) == pytest.approx((15 - 1.3 - 2.5, 3.4, 8.6), abs=0.15)
        ros.send(f"{CAR}/cmd_vel", {"header.frame_id": "base_link", "twist.linear.x": 2})
        system.step(8)
        assert matrix(system.state("ego_vehicle").pose)[1, 3] > 300.1


@pytest.mark.parametrize("preset, frame", [("lio_sam", "lidar"), ("fast_lio", "ego_vehicle/lidar")])
@pytest.mark.long
def test_the_lio_presets_give_a_200_hz_imu_and_10_hz_sweeps(preset, frame):
    with System(start=False, lockstep=True) as system:  # or a busy machine would drop samples
        system.start(arguments=["--params-file", str(CONFIG / f"{preset}.yaml")])
        tree, clouds, imus = (
            Tree(system.ros),
            system.ros.listen(f"{CAR}/lidar"),
            system.ros.listen(f"{CAR}/imu"),
        )
        system.ros.wait(lambda: len(clouds) > 3)
        assert np.diff([ns(m) for m in clouds]) == pytest.approx(100e6, abs=20)
        assert np.diff([ns(m) for m in imus]) == pytest.approx(5e6, abs=2)
        assert [(f.name, f.datatype) for f in clouds[0].fields[4:]] == [("ring", 4), ("time", 7)]
        assert clouds[0].header.frame_id == frame and clouds[0].is_dense
        assert ("base_link" in tree.parents or "ego_vehicle" in tree.parents) == (preset == "fast_lio")
