"""The verb `goals`, as rviz2's tools and the browser view use it. CARLA's own client judges the outcome."""

import contextlib
import math

import carla
import numpy as np
import pytest

from support.system import CAR, DRONE, Program, System, true_matrix, turned, yaw

RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle"}]
FAST = {"lockstep": True, "real_time_factor": 3.0, "goal_speed": 9.0}


@contextlib.contextmanager
def goal_nodes(system, count=1):
    """Yields a function that waits for a status with some text, and returns the statuses since the last."""
    programs = [Program("goals", system.domain_id, {}) for _ in range(count)]
    try:
        node = system.ros.node
        system.ros.wait(lambda: node.count_subscribers(f"{DRONE}/clicked_point") == count)
        seen = [0] * count

        def await_status(text):
            def lines():
                return [line for p, n in zip(programs, seen, strict=True) for line in p.log.splitlines()[n:]]

            system.ros.wait(lambda: any(text in line for line in lines()), 200)
            found, seen[:] = lines(), [len(program.log.splitlines()) for program in programs]
            return found

        yield await_status
    finally:
        codes = [program.end() for program in programs]
        print(*(program.log for program in programs))
    assert codes == [0] * count and not any("Traceback" in program.log for program in programs)


@pytest.fixture(scope="module")
def system():
    with System(RIG, {"ClockSpeed": 10}, **FAST) as running, goal_nodes(running) as await_status:
        running.status, running.car, running.drone = (
            await_status,
            running.actor(),
            running.actor("airsim.drone"),
        )
        yield running


def place_of(actor):
    return true_matrix(actor)[:3, 3]


def lane_ahead(system, distance_m):
    location = (
        system.world.get_map().get_waypoint(system.car.get_location()).next(distance_m)[0].transform.location
    )
    return location.x, -location.y, 0.0


def click(system, topic, position, frame="map", yaw_deg=0.0):
    fields = {"header.frame_id": frame, "pose.position": tuple(position), "pose.orientation": turned(yaw_deg)}
    system.ros.send(topic, fields)


def test_nothing_is_commanded_before_a_click_or_for_a_goal_that_is_refused(system):
    system.ros.send(f"{CAR}/enable_autopilot", {"data": True})
    statuses = system.ros.listen("/goals/status")
    click(system, "/goal_pose", (900, 700, 0))
    system.status("m from the nearest lane")
    click(system, f"{CAR}/goal_pose", lane_ahead(system, 20), frame="odom")
    system.status("its frame is 'odom', and not 'map'")
    click(system, f"{DRONE}/goal_2d", (math.nan, 0, 0))
    system.status("SimpleFlight ignores a goal")
    click(system, f"{DRONE}/goal_2d", (3e5, 0, 0))
    system.status("the limit is 10000 m")
    system.ros.wait(lambda: "the limit is 10000 m" in statuses[-1].data)
    assert '"autopilot": true' in system.ros.call("/carla/describe").message
    assert not system.air("isApiControlEnabled", "")


def test_the_car_drives_along_the_lanes_to_the_newest_goal_and_then_takes_other_commands(system):
    system.catch_up()  # its first call is slow, and the second must leave the car no time to brake
    click(system, "/goal_pose", lane_ahead(system, 150))
    system.status("drives")
    route, goal = system.ros.listen(f"{CAR}/waypoints"), lane_ahead(system, 60)
    assert len(route[0].poses) > 20
    click(system, "/goal_pose", goal)
    system.status("ego_vehicle has arrived")
    system.catch_up()
    assert math.dist(place_of(system.car)[:2], goal[:2]) < 4 and system.car.get_velocity().length() < 0.1
    system.ros.wait(lambda: not system.ros.node.count_publishers(f"{CAR}/vehicle_control_cmd"))
    assert not route[-1].poses
    system.ros.forget()


def test_a_velocity_command_ends_the_cars_trip(system):
    click(system, f"{CAR}/goal_pose", lane_ahead(system, 150))
    system.status("drives")
    system.ros.wait(lambda: system.ros.node.count_subscribers(f"{CAR}/cmd_vel") > 1)
    system.run(2.0, lambda: system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 0.0}))
    system.status("no longer goes to its goal: it has received a velocity command")


def test_goal_pose_is_left_to_a_node_that_reads_it_and_can_drive_the_car(system):
    system.ros.send(f"{CAR}/cmd_vel", {})
    reader = system.ros.node.create_subscription(
        system.ros.type_of("/goal_pose"), "/goal_pose", lambda _: None, 1
    )

    def is_left():  # once the other node has discovered this reader
        click(system, "/goal_pose", (900, 700, 0))
        return "is left to the node test" in system.status(" goal")[0]

    system.ros.wait(is_left)
    system.ros.node.destroy_subscription(reader)


def test_the_drone_climbs_over_a_house_and_then_keeps_its_height(system):
    start, houses = place_of(system.drone), system.world.get_level_bbs(carla.CityObjectLabel.Buildings)
    house = min(houses, key=lambda box: math.dist((box.location.x, -box.location.y), start[:2]))
    centre, roof_z_m = np.array([house.location.x, -house.location.y]), house.location.z + house.extent.z
    goal = centre + 0.7 * (centre - start[:2])
    collisions, track = system.ros.listen(f"{DRONE}/collision"), system.ros.listen(f"{DRONE}/odometry", 100)
    system.ros.send(f"{DRONE}/clicked_point", {"header.frame_id": "map", "point": (*goal, -40.0)})
    system.status("climbs")
    system.status("SimpleFlight has arrived")
    *there, height_m = place_of(system.drone)
    assert math.dist(there, goal) < 0.6 and height_m > roof_z_m + 1.5
    assert track and not [hit for hit in collisions if hit.point.z > start[2] + 1]
    system.ros.forget()

    system.place("SimpleFlight", (*goal, 47.0))
    system.run(1.0)
    click(system, f"{DRONE}/goal_2d", (*(goal + (11, -6)), 3.0), yaw_deg=125)
    assert not any("climbs" in line for line in system.status("SimpleFlight has arrived"))
    system.run(2.0)
    assert place_of(system.drone) == pytest.approx((*(goal + (11, -6)), 47.0), abs=0.6)
    assert math.degrees(yaw(true_matrix(system.drone))) == pytest.approx(125, abs=5)


def test_of_two_nodes_one_obeys_and_both_outlive_the_bridge_but_its_trip_does_not():
    with System(RIG, {"ClockSpeed": 10}, **FAST) as system, goal_nodes(system, 2) as await_status:
        await_status("now carries out the goals")  # until then, each node can believe that it is alone
        system.ros.wait(lambda: system.ros.node.count_subscribers(f"{CAR}/goal_pose") == 2)
        system.car = system.actor()
        click(system, f"{CAR}/goal_pose", lane_ahead(system, 300))
        await_status("drives")
        system.stop()
        assert len(await_status("no longer goes to its goal")) == 1
        system.start()
        x, y, _ = place_of(system.actor("airsim.drone"))
        click(system, f"{DRONE}/goal_2d", (x + 3, y - 2, 0))
        assert len(await_status("has arrived")) == 2  # that it flies, and that it has arrived
        assert not system.ros.node.count_publishers(f"{CAR}/vehicle_control_cmd")
