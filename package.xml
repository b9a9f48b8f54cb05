<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>carla_air_ros</name>
  <version>0.1.0</version>
  <description>ROS 2 bridge for CARLA-Air: cars and drones on one TF tree and one clock</description>
  <!-- The format requires an address; this one is reserved and reaches nobody. -->
  <maintainer email="noreply@example.invalid">The carla_air_ros authors</maintainer>
  <license>MIT</license>

  <!-- The `carla` module has no rosdep key: it comes with the simulator, or from PyPI. -->
  <exec_depend>python3-msgpack</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pyproj</exec_depend>

  <!-- For `rviz:=true`: the layout, and the route to a car's goal. -->
  <exec_depend>python3-networkx</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <exec_depend>rclpy</exec_depend>
  <exec_depend>action_msgs</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>shape_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>ros2launch</exec_depend>

  <!-- The `interfaces` verb builds message packages at run time. -->
  <exec_depend>ament_cmake</exec_depend>
  <exec_depend>rosidl_default_generators</exec_depend>

  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-psutil</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>python3-pytest-timeout</test_depend>
  <test_depend>python3-transforms3d</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
