"""The blueprints, attributes and calls that CARLA's example scripts need from the sandbox."""

import carla
import numpy as np
import pytest
from sandbox.clients import FIELD, Rpc, at, bgra, xyz


def test_every_walker_accepts_a_wheelchair_although_none_can_use_one(sim):
    for blueprint in sim.world.get_blueprint_library().filter("walker.pedestrian.*"):
        assert not blueprint.get_attribute("can_use_wheelchair").as_bool()
        assert blueprint.get_attribute("use_wheelchair").recommended_values == ["false"]
    walker = sim.spawn("walker.pedestrian.0003", at(FIELD + (0, 0, 1)), use_wheelchair=True)
    assert walker.attributes["use_wheelchair"].lower() == "true"


def test_the_charger_is_found_by_its_tag_and_drives(sim):
    (blueprint,) = sim.world.get_blueprint_library().filter("charger_2020")
    car = sim.car(name=blueprint.id)
    car.apply_control(carla.VehicleControl(throttle=1.0, manual_gear_shift=True, gear=1))
    sim.tick(10)
    assert car.get_velocity().x > 1


def test_a_new_car_reports_the_drive_train_of_carlas_defaults(sim):
    physics, defaults = sim.car().get_physics_control(), carla.VehiclePhysicsControl()
    dampings = [name for name in dir(defaults) if name.startswith("damping_rate")]
    for name in ("use_gear_autobox", "gear_switch_time", "clutch_strength", "moi", *dampings):
        assert getattr(physics, name) == getattr(defaults, name), name
    assert physics.center_of_mass.z < 0


def test_the_cosmos_camera_shows_a_car_in_red_on_black(sim):
    sim.car()
    pose = at(FIELD + (0, 0, 9), pitch=-90)
    image = bgra(sim.read(sim.sensor("camera.cosmos_visualization", pose, image_size_x=32, image_size_y=24)))
    assert image[12, 16, :3].tolist() == [0, 0, 255] and not image[0, :, :3].any()


@pytest.mark.parametrize(("attachment", "lift_m"), [("SpringArm", 0.3), ("SpringArmGhost", 0.0)])
def test_a_camera_on_a_spring_arm_looks_at_its_parent(sim, attachment, lift_m):
    car, place = sim.car(yaw=90), np.array([4.0, 2.0, 3.0])
    blueprint = sim.world.get_blueprint_library().find("sensor.camera.rgb")
    camera = sim.world.spawn_actor(blueprint, at(place), car, getattr(carla.AttachmentType, attachment))
    sim.tick()
    pose, arm = camera.get_transform(), np.array([-2.0, 4.0, 3.0])
    camera.destroy()
    assert xyz(pose.location) - xyz(car.get_location()) == pytest.approx(arm + (0, 0, lift_m), abs=1e-3)
    assert xyz(pose.get_forward_vector()) == pytest.approx(-arm / np.linalg.norm(arm), abs=1e-3)


def test_a_destroyed_actor_has_an_empty_box_and_no_error(sim):
    """The Traffic Manager asks for the boxes of the last tick's actors, and an error aborts its process."""
    rpc = Rpc(sim.sandbox.carla_port)
    with rpc.socket:
        assert rpc("get_actor_bounding_box", [False], 999999) == [[1, [[0, 0, 0]] * 3 + [0]]]


def test_map_layers_and_the_recorder_raise_no_error(sim):
    sim.world.unload_map_layer(carla.MapLayer.Buildings)
    sim.world.load_map_layer(carla.MapLayer.All)
    assert sim.client.start_recorder("drive.log") == ""
    sim.client.stop_recorder()
    assert "does not have CARLA's recorder" in sim.client.replay_file("drive.log", 0, 0, 0)
