"""What the nodes need of ROS: the node base class, endpoints, publishers and fast serialization."""
