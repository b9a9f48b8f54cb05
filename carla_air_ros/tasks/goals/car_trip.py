"""Drives a car to a clicked goal along the lanes, with the planner and the controller of `drive`."""

from carla_air_ros.tasks.driving.drive_loop import DriveLoop
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE
from carla_air_ros.tasks.driving.planner import NoRoute
from carla_air_ros.tasks.goals.trip import Trip


def _end_at_other_commands(trip: Trip) -> None:
    """The newest command wins, as it does in the bridge."""
    node, prefix = trip.simulation.node, f"carla/{trip.name}"
    types = dict(node.node.get_topic_names_and_types())
    for topic in (f"{prefix}/cmd_vel", f"{prefix}/cmd_vel_stamped"):
        for type_name in types.get(node.node.resolve_topic_name(topic), [])[:1]:
            node.subscribe(
                topic, type_name, lambda _: trip.end("it has received a velocity command"), 1, raw=True
            )
    node.subscribe(
        f"{prefix}/enable_autopilot",
        "std_msgs/msg/Bool",
        lambda is_on: trip.end("its autopilot was switched on") if is_on.data else None,
    )


def drive_to_goals(trip: Trip) -> None:
    """Return when the car stands at its goal. The car gets no command before there is a route."""
    ego = EgoVehicle(trip.simulation, trip.name, is_stepped=False)
    if trip.simulation.is_paused:
        trip.report(f"{trip.name} plans its route when the simulation goes on.")
    loop, is_driving = DriveLoop(ego, is_stepped=False, is_driving=True, show=lambda _: None), False
    loop.allows_teleports = False
    _end_at_other_commands(trip)
    while True:
        if goal := trip.take_goal():
            try:
                loop.begin(route := loop.plan(goal.x, goal.y))
            except NoRoute as error:
                trip.refuse(error)
            else:
                x, y, _ = route.points[-1]
                trip.report(
                    f"{trip.name} drives {route.length_m:.0f} m along the lanes to ({x:.1f}, {y:.1f})."
                )
                if not is_driving:
                    is_driving = True
                    trip.simulation.on_exit(loop.withdraw)
                    trip.simulation.on_exit(
                        lambda: None if ego.car.has_autopilot else ego.send_control(FULL_BRAKE)
                    )
        if not is_driving:
            return
        if loop.answer():
            loop.advance()
            loop.stop()
            trip.report(f"{trip.name} has arrived.")
            return
        loop.advance()
