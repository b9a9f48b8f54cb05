"""What can be spawned, under CARLA's names and with its attributes and defaults."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..options import Refusal
from ..pose import finite
from ..scene.mesh import Tag

BOOL, INT, FLOAT, STRING, COLOUR = 1, 2, 3, 4, 5


class Attribute(NamedTuple):
    """One attribute of a blueprint: its type, its default and its recommended values."""

    kind: int
    value: str
    recommended: tuple[str, ...] = ()
    modifiable: bool = True
    only_recommended: bool = False  # a hint that neither the client nor the server enforces


@dataclass(frozen=True)
class Model:
    """A vehicle's measures, in metres and kilograms."""

    base_type: str
    length: float
    width: float
    height: float
    wheelbase: float
    mass: float
    colour: str
    axles: int = 2
    folder: Tag | None = None  # the class of its mesh's folder, where the base type does not name it

    @property
    def tag(self) -> Tag:
        return self.folder or Tag[self.base_type.upper()]

    @property
    def wheels(self) -> int:
        return 2 if self.base_type in ("bicycle", "motorcycle") else 2 * self.axles


# The base types are spelt as in CARLA. It has no class for vans, so ours take both that are possible.
VEHICLES = {
    "vehicle.tesla.model3": Model("car", 4.79, 2.16, 1.49, 3.0, 1845, "200,40,44"),
    "vehicle.audi.a2": Model("car", 3.71, 1.79, 1.55, 2.5, 1370, "230,190,60"),
    "vehicle.audi.tt": Model("car", 4.18, 1.99, 1.39, 2.64, 1300, "236,120,40"),
    "vehicle.lincoln.mkz_2017": Model("car", 4.9, 2.13, 1.51, 2.87, 1920, "40,70,140"),
    "vehicle.lincoln.mkz_2020": Model("car", 4.89, 1.84, 1.49, 2.86, 1696, "60,64,72"),
    "vehicle.mini.cooper_s": Model("", 3.81, 1.97, 1.48, 2.46, 1130, "40,130,90", folder=Tag.CAR),
    "vehicle.nissan.patrol": Model("car", 4.6, 1.93, 1.85, 2.8, 2355, "226,226,220"),
    "vehicle.toyota.prius": Model("car", 4.51, 2.01, 1.52, 2.82, 1775, "90,160,210"),
    "vehicle.dodge.charger_2020": Model("car", 5.01, 1.88, 1.53, 3.05, 1920, "150,156,164"),
    "vehicle.mercedes.sprinter": Model("van", 5.92, 1.99, 2.56, 3.66, 2500, "240,240,236", folder=Tag.TRUCK),
    "vehicle.volkswagen.t2_2021": Model("van", 4.44, 1.77, 1.99, 2.4, 1600, "90,160,210", folder=Tag.CAR),
    "vehicle.carlamotors.carlacola": Model("truck", 5.2, 2.61, 2.47, 3.2, 5500, "190,50,40"),
    "vehicle.carlamotors.european_hgv": Model("truck", 7.9, 2.9, 3.4, 4.6, 9000, "60,64,72", axles=3),
    "vehicle.mitsubishi.fusorosa": Model("Bus", 10.27, 3.94, 4.25, 5.6, 5200, "236,226,190"),
    "vehicle.yamaha.yzf": Model("motorcycle", 2.19, 0.87, 1.53, 1.45, 270, "30,80,190"),
    "vehicle.diamondback.century": Model("bicycle", 1.66, 0.58, 1.62, 1.05, 100, "60,170,160"),
}
PROPS = {  # half sizes
    "static.prop.box01": (0.33, 0.33, 0.35),
    "static.prop.streetbarrier": (0.61, 0.19, 0.53),
    "static.prop.trafficcone01": (0.3, 0.3, 0.55),
}
_PAINTS = ("200,40,44", "236,236,230", "40,70,140", "60,64,72", "230,190,60", "40,130,90", "150,156,164")


def _attributes(modifiable: bool = True, **values: bool | float | str) -> dict[str, Attribute]:
    kinds = {bool: BOOL, int: INT, float: FLOAT, str: STRING}
    texts = {name: value if isinstance(value, str) else str(value).lower() for name, value in values.items()}
    return {
        name: Attribute(kinds[type(value)], texts[name], (texts[name],), modifiable)
        for name, value in values.items()
    }


def _vehicle(model: Model) -> dict[str, Attribute]:
    return {
        "role_name": Attribute(STRING, "autopilot", ("autopilot", "scenario", "ego_vehicle")),
        "color": Attribute(COLOUR, model.colour, (model.colour, *_PAINTS)),
        **_attributes(sticky_control=True, terramechanics=False),
        **_attributes(False, base_type=model.base_type, number_of_wheels=model.wheels, generation=2),
        **_attributes(False, object_type="", special_type="", has_dynamic_doors=False, has_lights=False),
    }


def _walker(number: int) -> dict[str, Attribute]:
    return {
        "speed": Attribute(FLOAT, "0.0", ("0.0", "1.4", "3.0")),  # standing, walking, running
        **_attributes(role_name="pedestrian", is_invincible=True),
        **_attributes(False, age="adult", gender=("male", "female")[number % 2], generation=2),
        **_attributes(False, can_use_wheelchair=False),
        "use_wheelchair": Attribute(BOOL, "false", ("false",), only_recommended=True),
    }


_CAMERA = _attributes(
    image_size_x=800, image_size_y=600, fov=90.0, lens_circle_falloff=5.0, lens_circle_multiplier=0.0,
    lens_k=-1.0, lens_kcube=0.0, lens_x_size=0.08, lens_y_size=0.08,
)  # fmt: skip
_FILM = _attributes(
    enable_postprocess_effects=True, gamma=2.2, exposure_mode="histogram", exposure_compensation=0.0,
    shutter_speed=200.0, iso=100.0, fstop=1.4, motion_blur_intensity=0.45, motion_blur_max_distortion=0.35,
    motion_blur_min_object_screen_size=0.1, lens_flare_intensity=0.1, bloom_intensity=0.675,
    exposure_min_bright=10.0, exposure_max_bright=12.0, exposure_speed_up=3.0, exposure_speed_down=1.0,
    calibration_constant=16.0, focal_distance=1000.0, min_fstop=1.2, blade_count=5, blur_amount=1.0,
    blur_radius=0.0, slope=0.88, toe=0.55, shoulder=0.26, black_clip=0.0, white_clip=0.04, temp=6500.0,
    tint=0.0, chromatic_aberration_intensity=0.0, chromatic_aberration_offset=0.0,
)  # fmt: skip
_WIDE_ANGLE = _CAMERA | _attributes(
    camera_model="perspective", k0=0.083092, k1=0.011121, k2=0.008587, k3=0.000854, focal_length=0.0,
    equirectangular=False, fov_mask=False, fov_fade_size=0.0, longitude_offset=0.0, perspective=False,
)  # fmt: skip
_EVENTS = _attributes(
    positive_threshold=0.3, negative_threshold=0.3, sigma_positive_threshold=0.0,
    sigma_negative_threshold=0.0, refractory_period_ns=0, use_log=True, log_eps=0.001,
)  # fmt: skip
_LIDAR = _attributes(
    channels=32, range=10.0, points_per_second=56000, rotation_frequency=10.0, upper_fov=10.0,
    lower_fov=-30.0, horizontal_fov=360.0,
)  # fmt: skip
_RETURNS = _attributes(
    atmosphere_attenuation_rate=0.004, dropoff_general_rate=0.45, dropoff_intensity_limit=0.8,
    dropoff_zero_intensity=0.4, noise_stddev=0.0, noise_seed=0,
)  # fmt: skip


def _noise(*names: str) -> dict[str, Attribute]:
    return _attributes(noise_seed=0) | {f"noise_{name}": Attribute(FLOAT, "0.0", ("0.0",)) for name in names}


_SENSORS = {
    "camera.rgb": _CAMERA | _FILM,
    "camera.depth": _CAMERA,
    "camera.semantic_segmentation": _CAMERA,
    "camera.instance_segmentation": _CAMERA,
    "camera.cosmos_visualization": _CAMERA,
    "camera.normals": _CAMERA,
    "camera.optical_flow": _CAMERA,
    "camera.dvs": _CAMERA | _FILM | _EVENTS,
    "camera.rgb.wide_angle_lens": _WIDE_ANGLE | _FILM,
    "camera.depth.wide_angle_lens": _WIDE_ANGLE,
    "camera.normals.wide_angle_lens": _WIDE_ANGLE,
    "camera.instance_segmentation.wide_angle_lens": _WIDE_ANGLE,
    "camera.semantic_segmentation.wide_angle_lens": _WIDE_ANGLE,
    "lidar.ray_cast": _LIDAR | _RETURNS,
    "lidar.ray_cast_semantic": _LIDAR,
    "other.radar": _attributes(horizontal_fov=30.0, vertical_fov=30.0, range=100.0, points_per_second=1500)
    | _noise(),
    "other.imu": _noise(
        *(f"{n}_{axis}" for n in ("accel_stddev", "gyro_stddev", "gyro_bias") for axis in "xyz")
    ),
    "other.gnss": _noise(*(f"{axis}_{n}" for axis in ("lat", "lon", "alt") for n in ("stddev", "bias"))),
    "other.obstacle": _attributes(distance=5.0, hit_radius=0.5, only_dynamics=False, debug_linetrace=False),
}
_OWN: dict[str, dict[str, Attribute]] = {
    **{name: _vehicle(model) for name, model in VEHICLES.items()},
    **{f"walker.pedestrian.{number:04}": _walker(number) for number in range(1, 7)},
    **{name: _attributes(role_name="prop") for name in PROPS},
    **{
        f"sensor.{name}": own | _attributes(role_name="front", sensor_tick=0.0)
        for name, own in _SENSORS.items()
    },
    "sensor.other.collision": _attributes(role_name="front"),
    "sensor.other.lane_invasion": _attributes(role_name="front"),
    "controller.ai.walker": _attributes(role_name="default"),
}
LIBRARY = {name: own | {"ros_name": Attribute(STRING, name, (name,))} for name, own in _OWN.items()}


def read_attributes(type_id: str, given: dict[str, str]) -> dict[str, Any]:
    """All of a blueprint's attributes as Python values, with those given in place of the defaults."""
    if type_id not in LIBRARY:
        raise Refusal(f"the sandbox has no blueprint '{type_id}'")
    values: dict[str, Any] = {}
    for name, attribute in LIBRARY[type_id].items():
        text = given.get(name, attribute.value)
        try:
            values[name] = _read(attribute.kind, text)
        except (ValueError, Refusal) as error:
            raise Refusal(f"{type_id}: '{text}' is not a valid {name}") from error
    return values


def _read(kind: int, text: str) -> Any:
    if kind == COLOUR:
        red, green, blue = finite(text.split(","))
        return red, green, blue
    if kind in (INT, FLOAT):
        return int(finite(text)) if kind == INT else float(finite(text))
    return text.lower() == "true" if kind == BOOL else text
