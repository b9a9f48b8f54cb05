"""`check --simulator`: probes of what the bridge assumes about the simulator."""
