"""The graph as a whole: its topics, its one clock and its one tree."""

import functools
import itertools

import carla
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from carla_air_ros.sandbox.scene.roads import Roads
from support.ros import ns, xyz
from support.system import CAR, DRONE, System, matrix, moved, true_matrix
from support.topics import UPSTREAM_TOPICS
from support.tree import Tree

NODES = ("carla_ros_bridge", "airsim_node")
TICK_NS = 50_000_000


def test_the_63_topics_have_upstreams_types_and_qos(system):
    node = system.ros.node
    find = {
        "publishes": node.get_publishers_info_by_topic,
        "subscribes": node.get_subscriptions_info_by_topic,
    }

    def endpoints(row):
        return [info for info in find[row.direction](row.topic) if info.node_name in NODES]

    assert len({row.topic for row in UPSTREAM_TOPICS}) == 63
    for row in UPSTREAM_TOPICS:
        for info in system.ros.wait(functools.partial(endpoints, row)):
            qos = info.qos_profile
            found = (info.topic_type, qos.reliability.name.lower(), qos.durability.name.lower())
            assert found == (row.type, row.reliability, row.durability), row.topic


def test_the_clock_has_one_publisher_and_is_carlas(system):
    clock, status = system.ros.listen("/clock"), system.ros.listen("/carla/status")
    system.step_until(lambda: clock and status)
    last_ns = system.step(5)
    frame = system.world.get_snapshot().frame
    system.ros.wait(lambda: ns(clock[-1]) == last_ns and status[-1].frame == frame)
    assert system.ros.node.count_publishers("/clock") == 1
    assert np.diff([ns(message) for message in clock]) == pytest.approx(TICK_NS, abs=2)
    assert (status[-1].synchronous_mode, status[-1].synchronous_mode_running) == (True, False)
    assert status[-1].fixed_delta_seconds == pytest.approx(0.05)


def test_with_both_moving_every_stamp_resolves_in_one_tree_that_follows_the_actors(system, drive):
    ros, tree, truth = system.ros, Tree(system.ros), {}
    silent = (
        "collision",
        "lane_invasion",
        "compressed",
        "drone_state",
        "occupancy/lanes",
        "occupancy/obstacles",
    )
    stamped = [
        topic
        for topic in ros.topics()
        if topic.startswith(("/carla/", "/airsim_node/")) and not topic.endswith(silent)
        if ros.node.count_publishers(topic) and hasattr(ros.type_of(topic)(), "header")
        if not ros.node.count_subscribers(topic) and not topic.endswith("time_reference")
    ]
    assert len(stamped) >= 29
    heard = {topic: ros.listen(topic, keep=lambda message: message.header) for topic in stamped}
    clock = ros.listen("/clock")

    def note(snapshot):
        poses = [true_matrix(snapshot.find(actor.id)) for actor in (system.ego, system.drone)]
        truth[round(snapshot.timestamp.elapsed_seconds * 1e9)] = poses

    watcher = system.world.on_tick(note)
    drive(throttle=0.35, steer=0.02)
    system.play()
    twist = {"linear": (2.0, 0.7, 0.9), "angular.z": 0.4}
    system.run(2.0, lambda: ros.send(f"{DRONE}/cmd_vel", twist))
    ros.wait(lambda: all(len(headers) >= 5 for headers in heard.values()))
    system.pause()
    last_ns = system.step(2)
    system.world.remove_on_tick(watcher)
    for frame in ("ego_vehicle", "SimpleFlight/front_center"):  # each node publishes its own TF
        tree.in_map(frame, last_ns)
    ros.wait(lambda: ns(clock[-1]) == last_ns)

    assert all(len(parents) == 1 for parents in tree.parents.values())
    assert set().union(*tree.parents.values()) - set(tree.parents) == {"map"}
    ticks = [ns(message) for message in clock]
    assert all(before < after for before, after in itertools.pairwise(ticks))
    first_ns = max(min(truth), ticks[0], *(ns(headers[0].stamp) for headers in heard.values()))
    # The world does not wait here, and DDS keeps only the last ten of /clock for a reader that is behind.
    queries, all_ticks = set(), {*ticks, *truth}
    for topic, headers in heard.items():
        stamps = [ns(header.stamp) for header in headers]
        assert all(before < after for before, after in itertools.pairwise(stamps)), topic
        assert topic == f"{DRONE}/imu/imu" or {s for s in stamps if s >= first_ns} <= all_ticks, topic
        queries |= {(h.frame_id, ns(h.stamp)) for h in headers if first_ns <= ns(h.stamp) <= last_ns}
    queries = sorted(queries)
    failures = [
        (query, answer)
        for query, answer in zip(queries, tree.by_tf2(queries), strict=True)
        if isinstance(answer, str)
    ]
    assert len(queries) > 200 and not failures

    stamps = [stamp for stamp in ticks if stamp >= first_ns and stamp in truth]
    for index, frame in enumerate(("ego_vehicle", "SimpleFlight")):
        answers = tree.by_tf2([(frame, stamp) for stamp in stamps])
        for stamp, (position, orientation) in zip(stamps, answers, strict=True):
            assert position == pytest.approx(truth[stamp][index][:3, 3], abs=0.002)
            assert Rotation.from_quat(orientation).as_matrix() == pytest.approx(
                truth[stamp][index][:3, :3], abs=1e-4
            )
        assert np.linalg.norm(np.subtract(answers[-1][0], answers[0][0])) > 0.5


def test_a_late_listener_gets_every_fixed_mount_from_tf_static_alone(system):
    tree = Tree(system.ros)
    expected = {"ego_vehicle/lidar", "ego_vehicle/imu", "ego_vehicle/rgb_front_link", "SimpleFlight/base_frd"}
    system.ros.wait(lambda: expected <= set(tree.parents))
    assert tree.parents["ego_vehicle/rgb_front"] == {"ego_vehicle/rgb_front_link"}
    assert "ego_vehicle/rgb_view_link" not in tree.parents  # it has a control
    ned = tree.in_map("SimpleFlight/odom_ned", 0)
    assert ned[:3, 3] == pytest.approx(system.origin_in_map, abs=0.001)
    assert ned[:3, :3] == pytest.approx(np.diag([1, -1, -1]))


def test_the_world_is_described_once_for_late_listeners(system):
    ros, carla_map = system.ros, system.world.get_map()
    info = ros.one("/carla/world_info")
    assert (info.map_name, info.opendrive) == (carla_map.name, carla_map.to_opendrive())
    assert ros.one("/carla/map").data == info.opendrive

    markers = ros.one("/carla/markers/static").markers
    houses = [marker for marker in markers if marker.ns == "Buildings"]
    boxes = system.world.get_level_bbs(carla.CityObjectLabel.Buildings)
    shown = [(m.pose.position.x, m.pose.position.y, m.scale.x, m.scale.z) for m in houses]
    assert len(boxes) > 3
    assert np.array(shown) == pytest.approx(
        np.array([(b.location.x, -b.location.y, 2 * b.extent.x, 2 * b.extent.z) for b in boxes])
    )
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)
    for point in next(marker for marker in markers if marker.ns == "Lanes").points[::97]:
        place = carla.Location(point.x, -point.y, point.z)
        lane = carla_map.get_waypoint(place)
        assert lane.transform.location.distance(place) < lane.lane_width / 2 + 0.1


def assert_lights_bound_their_lanes(system):
    """Returns the most lanes of one light."""
    roads = Roads("town", system.world.get_map().to_opendrive())
    stops = {signal.opendrive_id: np.array(signal.stops) for signal in roads.signals}
    lights = {actor.id: actor for actor in system.world.get_actors().filter("traffic.traffic_light")}
    described = system.ros.one("/carla/traffic_lights/info").traffic_lights
    assert {light.id for light in described} == set(lights) != set()
    for light in described:
        actor, volume = lights[light.id], light.trigger_volume
        assert (light.transform.position.x, light.transform.position.y) == pytest.approx(
            true_matrix(actor)[:2, 3]
        )
        x, y, z, yaw_deg = stops[actor.get_opendrive_id()].T
        waiting = np.c_[x - 3 * np.cos(np.radians(yaw_deg)), 3 * np.sin(np.radians(yaw_deg)) - y, z]
        offsets = moved(np.linalg.inv(matrix(light.transform)), waiting) - xyz(volume.center)
        assert (np.abs(offsets) < xyz(volume.size) / 2).all()
        # The pole's x runs across the lanes, which are 3.5 m wide. The sandbox finds a stop to 0.5 m.
        assert xyz(volume.size) - np.ptp(offsets, axis=0) == pytest.approx((3.5 / 2, 3, 2), abs=0.6)
    return max(map(len, stops.values()))


@pytest.mark.long
def test_a_lights_volume_covers_every_lane_of_a_wide_road(shared_file):
    rig = [{"type": "sensor.pseudo.traffic_lights", "id": "traffic_lights"}]
    with System(rig, sandbox={"map": shared_file("maps/Town10HD_Opt.xodr")}) as system:
        assert assert_lights_bound_their_lanes(system) > 1


def test_traffic_lights_are_placed_and_their_changes_reported(system):
    assert_lights_bound_their_lanes(system)
    lights = {actor.id: actor for actor in system.world.get_actors().filter("traffic.traffic_light")}
    statuses = system.ros.listen("/carla/traffic_lights/status")
    red = next(actor for actor in lights.values() if actor.state == carla.TrafficLightState.Red)
    red.set_state(carla.TrafficLightState.Yellow)
    system.step_until(lambda: red.state == carla.TrafficLightState.Yellow)
    expected = {number: int(actor.state) for number, actor in lights.items()}
    system.ros.wait(lambda: statuses and {s.id: s.state for s in statuses[-1].traffic_lights} == expected)


def test_the_logs_reach_rosout(system):
    log = system.ros.listen("/rosout")
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": float("nan")})
    system.ros.wait(lambda: any("linear.x is nan" in entry.msg for entry in log))
