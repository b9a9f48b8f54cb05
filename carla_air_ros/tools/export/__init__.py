"""Writes recordings in the formats of nuScenes, COCO and OPV2V."""
