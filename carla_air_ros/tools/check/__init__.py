"""`check`: examines a live graph or a bag, with maths of its own so that the bridge's errors show."""
