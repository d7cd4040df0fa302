"""`UNet3D` as an ONNX graph of plain 3D convolutions, for blocks of any size.

In JAX its convolutions are shifted sums, which ONNX Runtime could neither run fast nor quantise.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from bioml.models.unet3d_stream import Weights

INPUT, OUTPUT = "block", "probabilities"
_IR_VERSION = 10  # ONNX's own default is newer than most runtimes.


def unet_graph(weights: Weights, opset: int) -> ModelProto:
    """It maps (batch, 1, y, z, x) to as many probabilities. `weights` have their norms folded."""
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def constant(array: Any) -> str:
        name = f"constant{len(constants)}"
        constants.append(numpy_helper.from_array(np.ascontiguousarray(array, np.float32), name))
        return name

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, kernel: Any, bias: Any, groups: int = 1) -> str:
        """A kernel is (y, z, x, inputs, outputs); or (inputs, outputs), if it spans one voxel."""
        kernel = np.array(kernel, ndmin=5).transpose(4, 3, 0, 1, 2)
        pads = [kernel.shape[-1] // 2] * 6
        return node("Conv", x, constant(kernel), constant(bias), group=groups, pads=pads)

    def two_units(x: str, first: int) -> str:
        for unit in (weights[f"unit{first}"], weights[f"unit{first + 1}"]):
            if "depthwise" in unit:
                kernel, bias = unit["depthwise"]
                x = node("Relu", convolve(x, np.expand_dims(kernel, 3), bias, len(bias)))
            x = node("Relu", convolve(x, *unit["mix"]))
        return x

    def pool(x: str) -> str:
        return node("MaxPool", x, kernel_shape=[2, 2, 2], strides=[2, 2, 2])

    def upsample_beside(x: str, skipped: str) -> str:
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        larger = node("Resize", x, "", constant([1, 1, 2, 2, 2]), **rule)
        return node("Concat", larger, skipped, axis=1)

    full = two_units(INPUT, 0)
    half = two_units(pool(full), 2)
    x = two_units(pool(half), 4)
    x = two_units(upsample_beside(x, half), 6)
    x = two_units(upsample_beside(x, full), 8)
    logits = convolve(x, weights["head"]["kernel"], weights["head"]["bias"])
    nodes.append(helper.make_node("Sigmoid", [logits], [OUTPUT], OUTPUT))
    block, probabilities = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1, "y", "z", "x"])
        for name in (INPUT, OUTPUT)
    )
    graph = helper.make_graph(nodes, "unet3d", [block], [probabilities], constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
