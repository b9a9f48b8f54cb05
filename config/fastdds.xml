<?xml version="1.0" encoding="UTF-8"?>
<!--
  A shared-memory segment of 64 MiB: two ticks of eight 1280x720 cameras.

  Fast DDS sends through the first shared-memory transport in its list, and ROS appends its own transports
  after this one. Naming no network transport here leaves discovery, and its limits, to ROS.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <!-- In fragments of 64 kB. On Humble it also limits how many the segment holds. -->
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="carla_air_ros" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <!-- A new client's request can arrive before its reader is known. By default the answer is lost after 0.1 s. -->
  <data_writer profile_name="service">
    <qos>
      <reliability>
        <max_blocking_time>
          <sec>3</sec>
        </max_blocking_time>
      </reliability>
    </qos>
  </data_writer>
</profiles>
