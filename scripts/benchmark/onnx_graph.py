"""A network with random weights, which is written once and is then both an ONNX model and a JAX function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from onnx import TensorProto, helper, numpy_helper

INPUT = "x"


def padding(pads: list[int]) -> list[tuple[int, int]]:
    """ONNX lists the starts of both axes, and then their ends."""
    return list(zip(pads[:2], pads[2:]))


def convolve(x: jax.Array, w: jax.Array, b: jax.Array, strides: list[int], pads: list[int], group: int) -> jax.Array:
    return lax.conv_general_dilated(x, w, strides, padding(pads), feature_group_count=group) + b[:, None, None]


def max_pool(x: jax.Array, kernel_shape: list[int], strides: list[int], pads: list[int]) -> jax.Array:
    window, steps = [1, 1, *kernel_shape], [1, 1, *strides]
    return lax.reduce_window(x, -jnp.inf, lax.max, window, steps, [(0, 0), (0, 0), *padding(pads)])


def depth_to_space(x: jax.Array, blocksize: int) -> jax.Array:
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, blocksize, blocksize, -1, height, width)
    return blocks.transpose(0, 3, 4, 1, 5, 2).reshape(batch, -1, height * blocksize, width * blocksize)


def layer_norm(x: jax.Array, scale: jax.Array, shift: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift


# Each takes the operator's inputs by position, and its attributes by name.
OPERATORS: dict[str, Callable[..., jax.Array]] = {
    "Add": jnp.add,
    "Clip": jnp.clip,
    "Concat": lambda *xs, axis: jnp.concatenate(xs, axis),
    "Conv": convolve,
    "DepthToSpace": depth_to_space,
    "Gelu": lambda x: x / 2 * (1 + lax.erf(x * 0.5**0.5)),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "LayerNormalization": layer_norm,
    "MatMul": jnp.matmul,
    "MaxPool": max_pool,
    "Mul": jnp.multiply,
    "Relu": jax.nn.relu,
    "Reshape": jnp.reshape,
    "Softmax": jax.nn.softmax,
    "Tanh": jnp.tanh,
    "Transpose": lambda x, perm: x.transpose(perm),
}


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Graph:
    """Values are known by their names. The input is INPUT, and the result is the last node's."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, np.ndarray] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.rng = np.random.default_rng(0)

    def __call__(self, operator: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(Node(operator, inputs, f"v{len(self.nodes) + 1}", attributes))
        return self.nodes[-1].output

    def weight(self, *dims: int, fan_in: float = 100, mean: float = 0) -> str:
        """Its variance is one over `fan_in`, so that deep networks stay finite."""
        name = f"w{len(self.weights)}"
        self.weights[name] = mean + self.rng.standard_normal(dims, np.float32) / np.float32(fan_in**0.5)
        return name

    def constant(self, value: object, dtype: type = np.float32) -> str:
        """Unlike a weight, it is known while JAX traces."""
        name = f"c{len(self.constants)}"
        self.constants[name] = np.array(value, dtype)
        return name

    def conv(self, x: str, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> str:
        kernel = self.weight(outputs, inputs // groups, side, side, fan_in=inputs // groups * side**2 / 1.5)
        return self("Conv", x, kernel, self.weight(outputs), strides=[stride] * 2, pads=[side // 2] * 4, group=groups)

    def conv_relu(self, x: str, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> str:
        return self("Relu", self.conv(x, inputs, outputs, side, stride, groups))

    def halve(self, x: str, side: int = 2, pad: int = 0) -> str:
        return self("MaxPool", x, kernel_shape=[side] * 2, strides=[2, 2], pads=[pad] * 4)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self("Add", self("MatMul", x, self.weight(inputs, outputs, fan_in=inputs)), self.weight(outputs))

    def layer_norm(self, x: str, width: int) -> str:
        return self("LayerNormalization", x, self.weight(width, mean=1), self.weight(width))

    def reshape(self, x: str, *dims: int) -> str:
        return self("Reshape", x, self.constant(dims, np.int64))

    def onnx(self, dims: tuple[int, ...]) -> bytes:
        graph = helper.make_graph(
            [helper.make_node(node.operator, node.inputs, [node.output], **node.attributes) for node in self.nodes],
            "model",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, dims)],
            [helper.make_tensor_value_info(self.nodes[-1].output, TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name) for name, array in (self.weights | self.constants).items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10).SerializeToString()

    def forward(self, weights: dict, x: jax.Array) -> jax.Array:
        values = weights | self.constants | {INPUT: x}
        for node in self.nodes:
            values[node.output] = OPERATORS[node.operator](*(values[name] for name in node.inputs), **node.attributes)
        return values[self.nodes[-1].output]
