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
</profiles>
