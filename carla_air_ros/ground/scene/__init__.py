"""What viewers show of the ground side: the town, the actors and the cars' URDFs."""
