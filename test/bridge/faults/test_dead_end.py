"""A car on autopilot reaches the end of its lane."""

from pathlib import Path

import pytest

from support.system import CAR, System

MAP = Path(__file__).parents[2] / "data" / "dead_end.xodr"  # one straight road, from x = 0 to x = 200 m


def test_the_car_stops_on_the_road_and_drives_on_when_it_is_moved_back():
    rig = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 160, "y": -1.75, "z": 0.2}}]
    with System(rig=rig, sandbox={"map": MAP}, real_time_factor=0, start=False) as system:
        system.verbs = ("carla_node",)
        system.launch()
        car = system.actor()
        system.ros.send(f"{CAR}/enable_autopilot", {"data": True})
        for times in (1, 2):
            system.ros.wait(
                lambda n=times: (
                    system.log.count("ego_vehicle has reached a dead end") == n or "destroyed" in system.log
                )
            )
            assert "destroyed" not in system.log
            system.run(8.0)
            assert car.get_velocity().length() < 0.01
            assert 185 < car.get_location().x < 200 - car.bounding_box.extent.x
            assert car.get_location().y == pytest.approx(1.75, abs=0.5)
            system.place("ego_vehicle", (160, -1.75, 0.2))
        assert "set_open_street_map" not in system.log
