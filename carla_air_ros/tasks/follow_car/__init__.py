"""`CarlaAir/FollowCar-v0`: a drone keeps a viewpoint over a car in traffic."""
