"""Writes a network as ONNX, and checks that the file computes what the network does."""

import io
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import torch

from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.policies.onnx_policy import Policy, network_inputs
from carla_air_ros.tasks.training.folder import TrainingFolder

_OPSET = 11  # which the OpenCV of Ubuntu 22.04 reads


def export(network: torch.nn.Module, observation: Mapping[str, np.ndarray], folder: TrainingFolder) -> None:
    """`network` takes the `network_inputs` of an observation, in order, and returns a batch of actions."""
    network = network.cpu().eval()
    inputs = tuple(map(torch.from_numpy, network_inputs(observation).values()))
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the newer exporter cannot write this opset
        names = {"input_names": list(observation), "output_names": ["action"]}
        torch.onnx.export(network, inputs, file, opset_version=_OPSET, dynamo=False, **names)
    model = onnx.load_from_string(file.getvalue())
    card = folder.card()
    onnx.helper.set_model_props(model, {"command": card.command, "trained_on": card.trained_on})
    with tempfile.NamedTemporaryFile() as draft, torch.no_grad():
        Path(draft.name).write_bytes(data := model.SerializeToString())
        computed, expected = Policy(draft.name)(observation), network(*inputs).numpy().ravel()
    if not np.allclose(computed, expected, atol=1e-3):
        raise BridgeError(f"the ONNX file gives the action {computed}, but the network gives {expected}")
    folder.save_policy(data)
