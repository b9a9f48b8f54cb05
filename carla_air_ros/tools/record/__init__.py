"""The recorder, and the reader of its HDF5 files, which needs only numpy and h5py."""

from carla_air_ros.tools.record.reader import Dataset

__all__ = ["Dataset"]
