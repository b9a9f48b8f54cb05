"""Reads a YAML file with OpenCV's parser, as OpenVINS does."""

import cv2


def _plain(node):
    if node.isMap():
        return {key: _plain(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())]
    if node.isString():
        return {"true": 1, "false": 0}.get(node.string(), node.string())
    return int(node.real()) if node.isInt() else node.real()


def read_yaml(path):
    """The file as dicts and lists. A boolean is 1 or 0, which only newer versions of OpenCV do themselves."""
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    return _plain(storage.root())
