"""The car, and the drone that follows it, during a recording."""

from typing import Any

from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of
from carla_air_ros.tools.escort import station_of, twist_to_station
from carla_air_ros.tools.record.session import Director, Session
from carla_air_ros.tools.record.streams import Row, describe

# A teleported car drops onto its wheels, and CARLA's IMU is silent meanwhile.
SETTLING_TICKS = 6
_TWIST = "geometry_msgs/msg/TwistStamped"


def _odometry(session: Session, vehicle: str) -> Any:
    if (odometry := session.aligner.latest(f"{vehicle}/odometry")) is None:
        raise BridgeError(f"{vehicle}/odometry is silent")
    return odometry


class Convoy(Director):
    """The car is on autopilot. On leaving, both are put back as they were, at rest."""

    def __init__(self, simulation: Simulation, car: str, drone: str, height_m: float) -> None:
        self.simulation, self.car, self.drone, self._height_m = simulation, car, drone, height_m
        self._autopilot = simulation.commander(f"carla/{car}/enable_autopilot", "std_msgs/msg/Bool")
        self._drive = simulation.commander(f"carla/{car}/cmd_vel_stamped", _TWIST)
        self._fly = simulation.commander(f"airsim_node/{drone}/cmd_vel_stamped", _TWIST)
        self._is_under_way = False
        self._had_autopilot = describe(simulation.graph)["objects"][car]["autopilot"]
        self._found = {name: pose_of(simulation.state(name).pose) for name in (car, drone)}
        simulation.on_leaving(self._put_back)

    def _set_autopilot(self, is_on: bool) -> None:
        self._autopilot((is_on,))
        self.simulation.request("get_simulation_state")  # which orders it before other topics' commands

    def _put_back(self) -> None:
        self._set_autopilot(False)
        self.drive(0.0, 0.0)
        for name, pose in self._found.items():
            self.simulation.place(name, pose)
        self._set_autopilot(self._had_autopilot)

    def drive(self, speed_m_s: float, yaw_rate: float) -> None:
        self._drive({"twist": ((speed_m_s,), (0.0, 0.0, yaw_rate))})

    def line_up(self, session: Session, car_start: Pose | None = None) -> None:
        """Stop the car, and put the drone at its station: the way there might lead through houses."""
        self._set_autopilot(False)
        self.simulation.place(self.car, car_start or pose_of(self.simulation.state(self.car).pose))
        self.drive(0.0, 0.0)
        session.catch_up(SETTLING_TICKS)
        self.simulation.place(self.drone, station_of(self.car_odometry(session), self._height_m))
        session.catch_up(SETTLING_TICKS)

    def prepare(self, session: Session) -> dict[str, Any]:
        self.line_up(session)
        return {}

    def car_odometry(self, session: Session) -> Any:
        return _odometry(session, f"carla/{self.car}")

    def drone_odometry(self, session: Session) -> Any:
        return _odometry(session, f"airsim_node/{self.drone}")

    def follow(self, session: Session) -> tuple[float, ...]:
        """Commands the drone, and gives that velocity in `map` and yaw rate."""
        car = self.car_odometry(session)
        velocity, rate = twist_to_station(car, self.drone_odometry(session), self._height_m)
        self._fly({"header": {"frame_id": car.header.frame_id}, "twist": (velocity, rate)})
        return (*velocity, rate[2])

    def on_row(self, row: Row, session: Session) -> None:
        if not self._is_under_way:
            self._is_under_way = True
            self._set_autopilot(True)
        self.follow(session)
