"""The table of sensor kinds.

The rig's validation, both nodes, the recorder and docs/topics.md all follow these rows.
docs/add-a-sensor.md shows how to add one.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

DRONE = "airsim.drone"
DRONE_GROUPS = ("all_robots", "group_of_robots")
CONTROL = "actor.pseudo.control"
BODY_PREFIXES = ("vehicle.", "walker.", "static.")


class Timing(enum.Enum):
    """When the messages of a topic arrive. The recorder needs this to know which ones to wait for."""

    PROMPT = enum.auto()  # published at its tick
    LATE = enum.auto()  # stamped with a tick, but published at a later one
    FAST = enum.auto()  # stamped between the ticks
    EVENT = enum.auto()  # any number per tick, often none
    STATE = enum.auto()  # latched
    COMMAND = enum.auto()  # published by the user, at any time


class Parent(enum.Enum):
    """What a sensor must be attached to."""

    OPTIONAL = enum.auto()
    REQUIRED = enum.auto()
    VEHICLE = enum.auto()
    CAMERA = enum.auto()  # one of `PINHOLE_CAMERAS`


@dataclass(frozen=True)
class CarlaKind:
    """One type of sensor or pseudo sensor that a rig can hold."""

    type_id: str  # CARLA's blueprint. A pseudo sensor has none, and has `.pseudo.` in its type.
    plugin: str | None  # `module.Class` in ground/sensors/
    topics: Mapping[str, str]  # the message type, by the name under the sensor's id; "" is the id itself
    description: str  # for docs/topics.md
    timing: Timing = Timing.PROMPT
    parent: Parent = Parent.OPTIONAL
    # The drone's actor is moved outside CARLA's physics, so it has no rates and obeys no command.
    works_on_drone: bool = True
    # The bridge applies `sensor_tick` itself, because the server would give the sensor a wrong time step.
    is_rate_limited_by_bridge: bool = False
    needs_carla_air: bool = False  # CARLA 0.9.16 lacks it
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of number attributes
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of text attributes

    @property
    def is_pseudo(self) -> bool:
        return ".pseudo." in self.type_id

    @property
    def is_camera(self) -> bool:
        return self.type_id.startswith("sensor.camera.")


@dataclass(frozen=True)
class AirSimKind:
    """One type of sensor of a drone. AirSim's cameras are in rig/cameras.py."""

    name: str
    sensor_type: int | None  # `SensorType` in settings.json. With None, every drone has exactly one.
    plugin: str  # `module.Class` in aerial/sensors/
    topic: str  # under the drone. With a `sensor_type`, each sensor publishes on `<topic>/<its name>`.
    message_type: str
    description: str  # for docs/topics.md
    timing: Timing = Timing.PROMPT
    max_silence_s: float = 0.0  # the longest time between two samples, jitter included; 0 is one tick
    has_mount: bool = False  # whether it has a pose in the settings, and so a frame of its own
    is_default: bool = False  # whether AirSim adds one to a drone that lists none of this kind


_CLOUD = "sensor_msgs/PointCloud2"
_MARKERS = "visualization_msgs/MarkerArray"
_FLOW_TOPICS = {"image": "sensor_msgs/Image", "camera_info": "sensor_msgs/CameraInfo"}
_CAMERA_TOPICS = {**_FLOW_TOPICS, "image/compressed": "sensor_msgs/CompressedImage"}
_LIDAR_TOPICS = {"": _CLOUD, "scan": "sensor_msgs/LaserScan"}

# Outside these ranges, the server crashes or the data means nothing.
_CAMERA_RANGES = {"image_size_x": (1, 16384), "image_size_y": (1, 16384), "fov": (0.01, 179.99)}
_WIDE_ANGLE_RANGES = {
    **_CAMERA_RANGES,
    "fov": (0.01, 360),
    "focal_length": (0, 1e6),
    "fov_fade_size": (0, 6.3),
}
_WIDE_ANGLE_CHOICES = {
    "camera_model": (
        "perspective",
        "stereographic",
        "equidistant",
        "equisolid",
        "orthographic",
        "kannala-brandt",
    )
}
_RAY_RANGES = {"points_per_second": (1, 20_000_000), "range": (0.01, 100_000)}
_LIDAR_RANGES = {
    **_RAY_RANGES,
    "channels": (1, 1024),
    "rotation_frequency": (0.01, 10_000),
    "horizontal_fov": (0.01, 360),
}

_CARLA_ROWS = (
    CarlaKind(
        "sensor.camera.rgb",
        "camera.Camera",
        _CAMERA_TOPICS,
        "The colour image has the encoding `bgra8`.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.depth",
        "camera.DepthCamera",
        _CAMERA_TOPICS,
        "Each `32FC1` pixel is the depth along the optical axis, in metres. "
        "A pixel is +inf if its depth is 1000 m or more.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.semantic_segmentation",
        "camera.SemanticCamera",
        _CAMERA_TOPICS,
        "Each `bgra8` pixel has the CityScapes colour of its semantic class.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.instance_segmentation",
        "camera.LosslessCamera",
        _CAMERA_TOPICS,
        "In each `bgra8` pixel, the red value is the semantic class, and green + 256 × blue is the "
        "object's id.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.normals",
        "camera.LosslessCamera",
        _CAMERA_TOPICS,
        "Each `bgra8` pixel is a surface normal, in CARLA's own encoding.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.cosmos_visualization",
        "camera.LosslessCamera",
        _CAMERA_TOPICS,
        "The `bgra8` image is CARLA's control image for NVIDIA Cosmos, as the server sends it.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.optical_flow",
        "camera.FlowCamera",
        _FLOW_TOPICS,
        "Each `32FC2` pixel is an optical flow vector, in CARLA's own units and signs.",
        ranges=_CAMERA_RANGES,
    ),
    CarlaKind(
        "sensor.camera.dvs",
        "camera.EventCamera",
        {**_CAMERA_TOPICS, "events": _CLOUD},
        "The event camera's `bgr8` image shows positive events in red and negative events in blue. "
        "Each point in `events` has the fields `x`, `y`, `t` (in nanoseconds) and `pol`. "
        "While its image does not change, the event camera publishes only `camera_info`.",
        timing=Timing.EVENT,
        ranges={**_CAMERA_RANGES, "positive_threshold": (0.01, 255), "negative_threshold": (0.01, 255)},
    ),
    CarlaKind(
        "sensor.camera.rgb.wide_angle_lens",
        "wide_angle.WideAngleCamera",
        _CAMERA_TOPICS,
        "The [wide-angle](#wide-angle-cameras) colour image has the encoding `bgra8`.",
        needs_carla_air=True,
        ranges=_WIDE_ANGLE_RANGES,
        choices=_WIDE_ANGLE_CHOICES,
    ),
    CarlaKind(
        "sensor.camera.depth.wide_angle_lens",
        "wide_angle.WideAngleDepthCamera",
        _CAMERA_TOPICS,
        "Each `32FC1` pixel is a [wide-angle depth](#depth-and-normals) in metres. "
        "A pixel outside the lens's view is NaN.",
        needs_carla_air=True,
        ranges=_WIDE_ANGLE_RANGES,
        choices=_WIDE_ANGLE_CHOICES,
    ),
    CarlaKind(
        "sensor.camera.semantic_segmentation.wide_angle_lens",
        "wide_angle.WideAngleSemanticCamera",
        _CAMERA_TOPICS,
        "The wide-angle image has the same pixel format as `sensor.camera.semantic_segmentation`.",
        needs_carla_air=True,
        ranges=_WIDE_ANGLE_RANGES,
        choices=_WIDE_ANGLE_CHOICES,
    ),
    CarlaKind(
        "sensor.camera.instance_segmentation.wide_angle_lens",
        "wide_angle.WideAngleLosslessCamera",
        _CAMERA_TOPICS,
        "The wide-angle image has the same pixel format as `sensor.camera.instance_segmentation`.",
        needs_carla_air=True,
        ranges=_WIDE_ANGLE_RANGES,
        choices=_WIDE_ANGLE_CHOICES,
    ),
    CarlaKind(
        "sensor.camera.normals.wide_angle_lens",
        "wide_angle.WideAngleLosslessCamera",
        _CAMERA_TOPICS,
        "The wide-angle image has the same pixel format as `sensor.camera.normals`.",
        needs_carla_air=True,
        ranges=_WIDE_ANGLE_RANGES,
        choices=_WIDE_ANGLE_CHOICES,
    ),
    CarlaKind(
        "sensor.lidar.ray_cast",
        "lidar.Lidar",
        _LIDAR_TOPICS,
        "Each lidar point has the fields `x`, `y`, `z`, `intensity`, `ring` and `time`. "
        "The topic `scan` exists only if the lidar has one channel.",
        is_rate_limited_by_bridge=True,
        ranges=_LIDAR_RANGES,
    ),
    CarlaKind(
        "sensor.lidar.ray_cast_semantic",
        "lidar.SemanticLidar",
        _LIDAR_TOPICS,
        "Each semantic lidar point has the fields `x`, `y`, `z`, `CosAngle`, `ObjIdx`, `ObjTag`, `ring` and "
        "`time`. The topic `scan` exists only if the lidar has one channel.",
        is_rate_limited_by_bridge=True,
        ranges=_LIDAR_RANGES,
    ),
    CarlaKind(
        "sensor.other.radar",
        "radar.Radar",
        {"": _CLOUD},
        "Each radar point has the fields `x`, `y`, `z`, `Range`, `Velocity`, `AzimuthAngle` and "
        "`ElevationAngle`. `Velocity` is negative when the target comes closer. `AzimuthAngle` is positive "
        "to the left. The bridge drops the first radar sample after you subscribe, because CARLA's "
        "velocities in that sample are invalid.",
        is_rate_limited_by_bridge=True,
        ranges={**_RAY_RANGES, "horizontal_fov": (0.01, 179), "vertical_fov": (0, 179)},
    ),
    CarlaKind(
        "sensor.other.imu",
        "inertial.Imu",
        {"": "sensor_msgs/Imu"},
        "A level IMU at rest reads +9.81 m/s² on its z axis. The IMU's orientation is relative to `map`. "
        "The bridge drops the first two IMU samples after a start, a reset or a teleport, because CARLA's "
        "accelerations in those samples are invalid.",
        parent=Parent.REQUIRED,
        works_on_drone=False,
        is_rate_limited_by_bridge=True,
    ),
    CarlaKind(
        "sensor.other.gnss",
        "inertial.Gnss",
        {"": "sensor_msgs/NavSatFix"},
        "The GNSS fix uses [the geographic reference of `map`](frames-and-time.md#geography).",
    ),
    CarlaKind(
        "sensor.other.collision",
        "events.Collision",
        {"": "carla_msgs/CarlaCollisionEvent"},
        "Each collision message has the id of the other actor, and the impulse in the axes of `map`.",
        timing=Timing.EVENT,
        parent=Parent.REQUIRED,
    ),
    CarlaKind(
        "sensor.other.lane_invasion",
        "events.LaneInvasion",
        {"": "carla_msgs/CarlaLaneInvasionEvent"},
        "Each message lists the types of the lane markings that the vehicle has crossed.",
        timing=Timing.EVENT,
        parent=Parent.VEHICLE,
    ),
    CarlaKind(
        "sensor.other.obstacle",
        "events.Obstacle",
        {"": "sensor_msgs/Range"},
        "The sensor publishes the distance to an obstacle, but only while an obstacle is ahead of it.",
        timing=Timing.EVENT,
        parent=Parent.REQUIRED,
    ),
    CarlaKind(
        "sensor.pseudo.tf",
        None,
        {},
        "The type `sensor.pseudo.tf` has no effect, because the bridge always publishes TF. "
        "The bridge accepts this type so that rigs for `carla_ros_bridge` load.",
        parent=Parent.REQUIRED,
    ),
    CarlaKind(
        "sensor.pseudo.odom",
        "pseudo.Odometry",
        {"": "nav_msgs/Odometry"},
        "The odometry is the ground truth of the parent. The odometry's pose is in `map`, and its twist is "
        "in the parent's own frame.",
        parent=Parent.REQUIRED,
        works_on_drone=False,
    ),
    CarlaKind(
        "sensor.pseudo.speedometer",
        "pseudo.Speedometer",
        {"": "std_msgs/Float32"},
        "The speedometer gives the parent's forward speed in m/s, which is negative when the parent moves "
        "backwards.",
        parent=Parent.REQUIRED,
        works_on_drone=False,
    ),
    CarlaKind(
        "sensor.pseudo.objects",
        "objects.Objects",
        {"": "derived_object_msgs/ObjectArray"},
        "The object list has all vehicles and walkers, except the sensor's parent. Each object has the pose "
        "of its actor's origin, its twist in `map`, and the full size of its bounding box.",
    ),
    CarlaKind(
        "sensor.pseudo.markers",
        "objects.Markers",
        {"": _MARKERS, "static": _MARKERS, "parked": _MARKERS},
        "The markers show a box for each vehicle, each walker and the drone. The topic `static` shows the "
        "town's bounding boxes and lane edges. The topic `parked` shows the parked vehicles that are part "
        "of the town. A vehicle's or a walker's `text` is its [category](labels.md#categories).",
    ),
    CarlaKind(
        "sensor.pseudo.labels",
        "labels.Labels",
        {
            "detections": "vision_msgs/Detection2DArray",
            "detections_projected": "vision_msgs/Detection2DArray",
            "detections_3d": "vision_msgs/Detection3DArray",
            "mask": "sensor_msgs/Image",
        },
        "The [labels](labels.md) are the boxes and the `mono16` mask of the vehicles, walkers and drones "
        "that each image of the parent camera shows.",
        parent=Parent.CAMERA,
    ),
    CarlaKind(
        "sensor.pseudo.actor_list",
        "pseudo.ActorList",
        {"": "carla_msgs/CarlaActorList"},
        "The actor list has all of CARLA's actors.",
    ),
    CarlaKind(
        "sensor.pseudo.traffic_lights",
        "pseudo.TrafficLights",
        {"info": "carla_msgs/CarlaTrafficLightInfoList", "status": "carla_msgs/CarlaTrafficLightStatusList"},
        "Each traffic light topic is published only when its content changes. A light's `trigger_volume` is "
        "one box, in the light's frame, around the trigger boxes of all the lanes that the light controls.",
        timing=Timing.STATE,
    ),
    CarlaKind(
        "sensor.pseudo.opendrive_map",
        "pseudo.OpenDriveMap",
        {"": "std_msgs/String"},
        "The map message is the town's road network, as OpenDRIVE text.",
        timing=Timing.STATE,
    ),
    CarlaKind(
        CONTROL,
        "pseudo.Control",
        {"set_transform": "geometry_msgs/Pose", "set_target_velocity": "geometry_msgs/Twist"},
        "The bridge subscribes to `set_transform` and `set_target_velocity`, and moves the object to which "
        "the `actor.pseudo.control` is attached. [Commands](commands.md) describes both topics.",
        timing=Timing.COMMAND,
        parent=Parent.REQUIRED,
    ),
)

_AIRSIM_ROWS = (
    AirSimKind(
        "imu",
        2,
        "imu.Imu",
        "imu",
        "sensor_msgs/Imu",
        "The parameter `imu_rate` sets the rate of a drone's IMU. A level IMU at rest reads +9.81 m/s² on "
        "its z axis.",
        timing=Timing.FAST,
        max_silence_s=0.02,
        is_default=True,
    ),
    AirSimKind(
        "gps",
        3,
        "polled.Gps",
        "gps",
        "sensor_msgs/NavSatFix",
        "Each fix of AirSim's GPS arrives 0.2 s after its stamp. AirSim's GPS publishes nothing during its "
        "first second.",
        timing=Timing.LATE,
        max_silence_s=0.03,
        is_default=True,
    ),
    AirSimKind(
        "barometer",
        1,
        "polled.Barometer",
        "altimeter",
        "airsim_interfaces/Altimeter",
        "The barometer gives the pressure altitude above AirSim's sea level in m, the pressure in Pa, and "
        "the QNH in hPa.",
        max_silence_s=0.03,
        is_default=True,
    ),
    AirSimKind(
        "magnetometer",
        4,
        "polled.Magnetometer",
        "magnetometer",
        "sensor_msgs/MagneticField",
        "The magnetic field is in tesla. North is along the +y axis of `map`.",
        max_silence_s=0.03,
        is_default=True,
    ),
    AirSimKind(
        "distance",
        5,
        "polled.Distance",
        "distance",
        "sensor_msgs/Range",
        "The distance is +inf if the target is in the last metre of the sensor's range, or beyond that "
        "range. The distance is -inf if the target is closer than the minimum range.",
        max_silence_s=0.03,
        has_mount=True,
    ),
    AirSimKind(
        "lidar",
        6,
        "lidar.Lidar",
        "lidar",
        _CLOUD,
        "AirSim's lidar publishes points with the fields `x`, `y` and `z` at 10 Hz. The bridge transforms "
        "the points into the frame that the lidar has at the time of the stamp.",
        max_silence_s=0.14,
        has_mount=True,
    ),
    AirSimKind(
        "environment",
        None,
        "polled.Environment",
        "environment",
        "airsim_interfaces/Environment",
        "`environment` has the drone's position and the gravity vector in the frame `<drone>/odom_ned`. "
        "`environment` also has the drone's geographic position, and the air's pressure, temperature and "
        "density.",
    ),
    AirSimKind(
        "collision",
        None,
        "collision.Collision",
        "collision",
        "geometry_msgs/PointStamped",
        "Each message is a point of impact in `map`, stamped with the tick of the collision. A collision "
        "message arrives one tick after its stamp, or four ticks after its stamp if the contact does not "
        "stop the drone.",
        timing=Timing.EVENT,
    ),
)

CARLA_KINDS = {kind.type_id: kind for kind in _CARLA_ROWS}
AIRSIM_KINDS = {kind.name: kind for kind in _AIRSIM_ROWS}

SENSORS = tuple(kind.type_id for kind in _CARLA_ROWS if not kind.is_pseudo)
PSEUDO = tuple(kind.type_id for kind in _CARLA_ROWS if kind.is_pseudo)
CAMERAS = tuple(kind.type_id for kind in _CARLA_ROWS if kind.is_camera)
# The attributes of a pinhole camera that decide where a point appears in its image.
LENS_PREFIXES = ("image_size_", "fov", "lens_circle_", "lens_k", "lens_x_", "lens_y_")
PINHOLE_CAMERAS = tuple(type_id for type_id in CAMERAS if not type_id.endswith((".wide_angle_lens", ".dvs")))
# The server cannot seed this sensor's noise again at a reset, so the bridge adds it in the server's place.
NOISE_ADDED_BY_BRIDGE = {"sensor.other.imu": ("noise_accel_", "noise_gyro_")}
RATE_LIMITED_BY_BRIDGE = tuple(kind.type_id for kind in _CARLA_ROWS if kind.is_rate_limited_by_bridge)


def is_body(type_id: str) -> bool:
    return type_id.startswith((*BODY_PREFIXES, DRONE))
