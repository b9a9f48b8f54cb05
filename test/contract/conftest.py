import carla
import numpy as np
import pytest

from support.system import CAR, System, moved, true_matrix, yaw

BLUE = "10,30,230"
LONG = [pytest.param(name, marks=pytest.mark.long) for name in ("together", "apart-Town10HD")]


@pytest.fixture(scope="package", params=["apart", "together-Town10HD", *LONG])
def running(request, shared_file):
    """Town10HD comes with upstream's own rig, and with CARLA-Air's settings and NED origin."""
    inputs = {"sandbox": {"ned_origin": (31.5, -22.25, 21.0)}}
    if "Town10HD" in request.param:
        inputs = {
            "rig": shared_file("rigs/objects_default.json"),
            "settings": shared_file("settings/settings_carlaair.json"),
            "sandbox": {"map": shared_file("maps/Town10HD_Opt.xodr"), "ned_origin": (-172.2, 183.86, 27.45)},
        }
    with System(apart="apart" in request.param, **inputs) as system:
        system.origin_in_map = np.array(inputs["sandbox"]["ned_origin"]) * (1, -1, 1)
        system.pause()
        system.ego, system.drone = system.actor(), system.actor("airsim.drone")
        lane = next(p for p in system.world.get_map().generate_waypoints(4.0) if _begins_a_straight(p))
        place = lane.transform
        system.start_pose = ((place.location.x, -place.location.y, place.location.z), -place.rotation.yaw)
        system.place("ego_vehicle", *system.start_pose)
        system.step(10)
        start = true_matrix(system.ego)
        ahead = moved(start, np.array([17.0, 2.9, 0.3]))
        system.parked = system.spawn(
            "vehicle.nissan.patrol", ahead, np.degrees(yaw(start)) + 12, role_name="parked", color=BLUE
        )
        system.step(15)
        yield system


def _begins_a_straight(lane):
    """Of 32 m, with another lane to its left, and not heading east, where a missing rotation would hide."""
    ahead = [lane, *(point for metres in range(4, 36, 4) for point in lane.next(metres))]
    heading = lane.transform.rotation.yaw
    is_straight = all(not p.is_junction and abs(p.transform.rotation.yaw - heading) < 0.5 for p in ahead)
    left = lane.get_left_lane()
    return (
        is_straight
        and np.cos(np.radians(heading)) < 0.1
        and left
        and left.lane_type == carla.LaneType.Driving
    )


@pytest.fixture
def system(running):
    """Paused, with the car at rest on its straight, and the drone hovering ahead of it and to its right."""
    running.pause()
    running.ros.do("/reset_simulation")
    running.place("ego_vehicle", *running.start_pose)
    running.step()
    running.hover_at = moved(true_matrix(running.ego), np.array([4.0, -0.7, 4.5]))
    running.place("SimpleFlight", running.hover_at, running.start_pose[1] + 9)
    running.step(4)
    yield running
    running.ros.forget()


@pytest.fixture
def drive(system):
    def drive(**pedals):
        system.ros.send(f"{CAR}/vehicle_control_cmd", pedals)
        system.step_until(lambda: system.ego.get_control().throttle == pytest.approx(pedals["throttle"]))

    return drive
