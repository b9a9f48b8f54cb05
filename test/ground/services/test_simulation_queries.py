"""The services that tell of entities and of the world, `simulate_steps`, and the typed forms of JSON."""

import json

import numpy as np
import pytest

from support.ros import ABORTED, CANCELED, OK, SUCCEEDED, kind, make, xyz
from support.system import System, matrix, true_matrix

UNSUPPORTED, NOT_FOUND, FAILED = 0, 2, 4
BOX, HULL, SPHERE = 1, 2, 3
IS_VERSION_1 = hasattr(kind("simulation_interfaces/srv/SpawnEntity").Request(), "uri")
CAMERA = {"type": "sensor.camera.depth", "id": "eye", "image_size_x": 16, "image_size_y": 12}
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 300, "z": 0.1, "yaw": 90},
        "sensors": [CAMERA],
    },
    {
        "type": "vehicle.audi.tt",
        "id": "other",
        "role_name": "background",
        "spawn_point": {"x": 420, "y": 300, "z": 0.1},
    },
    {
        "type": "walker.pedestrian.0001",
        "id": "ann",
        "role_name": "background",
        "spawn_point": {"x": 440, "y": 300, "z": 1},
    },
]


@pytest.fixture(
    scope="module", params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["together", "apart"]
)
def running(request):
    options = {"sandbox": {"ned_origin": (410, -320, 1)}, "lockstep": True, "real_time_factor": 0}
    with System(RIG, {"ClockSpeed": 10}, apart=request.param, **options) as system:
        system.run(1.0)
        yield system


@pytest.fixture
def system(running):
    running.pause()
    running.ros.do("/reset_simulation")
    running.step()
    return running


def within(shape, *points):
    vectors = [make("geometry_msgs/msg/Vector3", dict(zip("xyz", point, strict=True))) for point in points]
    return {"filters.bounds.type": shape, "filters.bounds.points": vectors}


def code(system, service, fields=None):
    return system.ros.call(service, fields).result.result


def test_all_22_services_are_offered(system):
    def offered():
        services = system.ros.node.get_service_names_and_types()
        return {name for name, types in services if types[0].startswith("simulation_interfaces/srv")}

    system.ros.wait(lambda: len(offered()) == 22)
    assert code(system, "/load_world") == code(system, "/unload_world") == UNSUPPORTED


def test_the_states_of_all_entities_come_at_once(system):
    answer = system.ros.do("/get_entities_states")
    assert answer.entities == ["SimpleFlight", "ann", "ego_vehicle", "other"]
    for index, role in ((0, "airsim.drone"), (2, "ego_vehicle"), (3, "vehicle.audi.tt")):
        assert matrix(answer.states[index].pose) == pytest.approx(true_matrix(system.actor(role)), abs=0.002)


def test_bounds_are_carlas_box_and_filters_use_the_turned_box(system):
    box, bounds = (
        system.actor().bounding_box,
        system.ros.do("/get_entity_bounds", {"entity": "ego_vehicle"}).bounds,
    )
    centre, extent = xyz(box.location) * (1, -1, 1), xyz(box.extent)
    assert bounds.type == BOX
    assert np.array([xyz(p) for p in bounds.points]) == pytest.approx(
        np.array([centre + extent, centre - extent])
    )

    def found(*bounds):
        return system.ros.do("/get_entities", within(*bounds)).entities

    assert found(SPHERE, (400, 302.5, 0.5), (0.5, 0, 0)) == ["ego_vehicle"]  # it faces north
    assert found(SPHERE, (402.5, 300, 0.5), (0.5, 0, 0)) == []
    assert found(BOX, (430, 330, 9), (405, 299, -1)) == ["SimpleFlight", "other"]
    assert code(system, "/get_entities", within(HULL, (0, 0, 0), (1, 0, 0), (0, 1, 0))) == UNSUPPORTED
    assert code(system, "/get_entities", within(BOX, (0, 0, 0))) == FAILED
    assert code(system, "/get_entity_bounds", {"entity": "nobody"}) == NOT_FOUND


def test_information_can_be_set_and_filtered_by_and_goes_with_its_entity(system):
    ros, van = system.ros, {"name": "van", "initial_pose.pose.position": (380, 300, 0.3)}
    van["uri" if IS_VERSION_1 else "entity_resource.uri"] = "vehicle.audi.tt"
    ros.do("/spawn_entity", van)
    info = ros.do("/get_entity_info", {"entity": "ann"}).info
    assert (info.category.category, info.description, info.tags) == (2, "walker.pedestrian.0001", ["walker"])
    ros.do("/set_entity_info", {"entity": "van", "info.tags": ["vehicle", "target"], "info.description": "x"})
    assert ros.do("/get_entity_info", {"entity": "van"}).info.description == "x"

    def tagged(mode):
        fields = {"filters.tags.tags": ["vehicle", "target"], "filters.tags.filter_mode": mode}
        return ros.do("/get_entities", fields).entities

    assert (tagged(0), tagged(1)) == (["ego_vehicle", "other", "van"], ["van"])
    ros.do("/delete_entity", {"entity": "van"})
    ros.do("/spawn_entity", van)
    assert tagged(1) == []


def test_spawnables_and_named_poses_can_be_spawned_together_and_each_gets_its_result(system):
    ros = system.ros
    uris = [getattr(item, "entity_resource", item).uri for item in ros.do("/get_spawnables").spawnables]
    assert {"airsim.drone", "vehicle.audi.tt"} <= set(uris) and not any("sensor" in uri for uri in uris)
    poses, points = ros.do("/get_named_poses").poses, system.world.get_map().get_spawn_points()
    assert [xyz(named.pose.position).tolist() for named in poses] == [
        pytest.approx((p.location.x, -p.location.y, p.location.z)) for p in points
    ]
    assert not ros.do("/get_named_poses", {"tags.tags": ["parking"]}).poses
    assert ros.do("/get_named_pose_bounds", {"name": poses[3].name}).bounds.type == 0
    assert code(system, "/get_named_pose_bounds", {"name": "home"}) == NOT_FOUND

    def request(name, uri, named):
        fields = {"name": name, "entity_resource.uri": uri, "initial_pose.pose": named.pose}
        return make("simulation_interfaces/msg/SpawnEntity", fields)

    wanted = [
        ("a", "vehicle.audi.tt"),
        ("a", "vehicle.audi.tt"),
        ("b", "vehicle.no.such"),
        ("c", "vehicle.audi.tt"),
    ]
    requests = [request(*item, named) for item, named in zip(wanted, poses[::3], strict=False)]
    answer = ros.call("/spawn_entities", {"spawn_requests": requests})
    assert answer.result.result == answer.ENTITIES_SPAWN_FAILED
    assert [(r.result.result, r.entity_name) for r in answer.results] == [
        (OK, "a"),
        (101, ""),
        (107, ""),
        (OK, "c"),
    ]
    assert xyz(system.state("c").pose.position) == pytest.approx(xyz(poses[9].pose.position))
    assert code(system, "/spawn_entities") == OK


def test_the_worlds_are_the_servers(system):
    current = system.ros.do("/get_current_world").world
    assert current.name == system.world.get_map().name.split("/")[-1]
    answer = system.ros.do("/get_available_worlds", {"additional_sources": ["file:///maps"]})
    assert [world.description for world in answer.worlds] == sorted(system.client.get_available_maps())
    assert "file:///maps" in answer.result.error_message


def test_simulate_steps_reports_each_step_and_stops_when_canceled(system):
    start_ns = system.step()
    goal = system.ros.goal("/simulate_steps", {"steps": 7})
    assert goal.ends(SUCCEEDED).result.result == OK
    assert system.step() - start_ns == pytest.approx(8 * 50_000_000, abs=100)

    endless = system.ros.goal("/simulate_steps", {"steps": 10**12})
    system.ros.wait(lambda: len(endless.feedback) > 3)
    endless.cancel()
    assert endless.ends(CANCELED).result.result == FAILED
    assert all(f.completed_steps + f.remaining_steps == 10**12 for f in endless.feedback)
    assert 1 in np.diff([f.completed_steps for f in endless.feedback])
    stopped_ns = system.step()
    assert system.step() - stopped_ns == pytest.approx(50_000_000, abs=100)
    system.play()
    assert (
        "paused first" in system.ros.goal("/simulate_steps", {"steps": 1}).ends(ABORTED).result.error_message
    )


def test_the_typed_topics_and_the_typed_description_act_as_their_json_forms(system):
    ros = system.ros
    ros.send("/carla/weather_cmd", {"wetness": 31, "dust_storm": 12, "sun_altitude_angle": 47})
    car = make("carla_air_msgs/msg/BackgroundCar", {"name": "other", "throttle": 0.6, "steer": -0.25})
    walker = make(
        "carla_air_msgs/msg/BackgroundWalker", {"name": "ann", "velocity_x": 1.2, "velocity_y": -0.5}
    )
    ros.send("/carla/background_cmd", {"cars": [car], "walkers": [walker]})
    system.step(30)
    weather, control = system.world.get_weather(), system.actor("vehicle.audi.tt").get_control()
    assert (weather.wetness, weather.dust_storm, weather.sun_altitude_angle) == (31, 12, 47)
    assert (control.throttle, control.steer, control.brake) == pytest.approx((0.6, -0.25, 0))
    assert xyz(system.state("ann").twist.linear)[:2] == pytest.approx((1.2, -0.5), abs=0.1)

    typed, text = ros.call("/carla/get_description"), json.loads(ros.call("/carla/describe").message)
    assert (typed.success, typed.map, typed.server) == (True, text["map"], text["server"])
    assert {name: getattr(typed.weather, name) for name in text["weather"]} == text["weather"]
    objects = {o.name: (o.type, o.actor_id, {a.key: a.value for a in o.attributes}) for o in typed.objects}
    assert objects == {n: (o["type"], o["actor_id"], o["attributes"]) for n, o in text["objects"].items()}
    assert objects["ego_vehicle/eye"][2]["image_size_y"] == "12"
