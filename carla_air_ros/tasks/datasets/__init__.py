"""The `record` verb: its flags, and the presets that equip and move the vehicles."""
