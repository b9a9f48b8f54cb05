"""The verb `rviz`, which starts rviz2 with a layout for the running bridge."""
