"""Flies with the official `airsim` client, whose old msgpack cannot share a process with ours."""

import json
import sys
import time

import airsim


def position():
    return client.getMultirotorState().kinematics_estimated.position.to_numpy_array().tolist()


client = airsim.MultirotorClient("127.0.0.1", int(sys.argv[1]), timeout_value=100)
client.confirmConnection()
while position()[2] < 1 or client.simGetGroundTruthKinematics().linear_velocity.get_length():
    time.sleep(0.02)
client.enableApiControl(True)
report = {"vehicles": client.listVehicles(), "armed": client.armDisarm(True), "fallen": position()}
report["took_off"] = client.takeoffAsync().get(), position()
report["arrived"] = client.moveToPositionAsync(3, -2, 15, 5).get(), position()
client.moveByVelocityAsync(1.5, -1, 0, 1e6, yaw_mode=airsim.YawMode(False, 60))
start_ns = client.getMultirotorState().timestamp
while (state := client.getMultirotorState()).timestamp < start_ns + 6e9:
    time.sleep(0.02)
client.hoverAsync().join()
report["velocity"] = state.kinematics_estimated.linear_velocity.to_numpy_array().tolist()
report["yaw_rad"] = airsim.to_eularian_angles(state.kinematics_estimated.orientation)[2]
requests = [
    airsim.ImageRequest("front_center", airsim.ImageType.Scene, False, False),
    airsim.ImageRequest("bottom_center", airsim.ImageType.Segmentation),
]
scene, png = client.simGetImages(requests)
report["scene"] = scene.width, scene.height, len(scene.image_data_uint8)
report["png"] = png.image_data_uint8[1:4].decode()
report["fov"] = client.simGetCameraInfo("front_center").fov
report["down_m"] = position()[2]
report["altitudes"] = [
    client.getBarometerData().altitude,
    client.getGpsData().gnss.geo_point.altitude,
    client.simGetGroundTruthEnvironment().geo_point.altitude,
]
report["gauss"] = client.getMagnetometerData().magnetic_field_body.get_length()
client.simSetVehiclePose(airsim.Pose(airsim.Vector3r(0, 0, 23)), True)
client.cancelLastTask()
report["landed"] = client.landAsync().get(), client.getImuData().orientation.get_length()
report["touched"] = client.simGetCollisionInfo().object_name
print(json.dumps(report))
