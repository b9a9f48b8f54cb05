"""The verb `planner_adapter`, which connects a drone to EGO-Planner or a planner with its topics."""
