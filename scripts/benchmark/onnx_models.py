"""The networks that are timed beside ONNX Runtime and OpenVINO, as PyTorch exports them: NCHW, batch norms folded."""

from collections.abc import Callable
from typing import NamedTuple

from onnx_graph import INPUT, Graph

CLASSES = 1000


def classify(g: Graph, x: str, width: int) -> str:
    return g.dense(g.reshape(g("GlobalAveragePool", x), -1, width), width, CLASSES)


def resnet_stem(g: Graph) -> tuple[str, int]:
    return g.halve(g.conv_relu(INPUT, 3, 64, 7, 2), side=3, pad=1), 64


def feed_forward(g: Graph, x: str, width: int) -> str:
    return g.dense(g("Gelu", g.dense(x, width, 4 * width)), 4 * width, width)


def resnet(g: Graph, repeats: list[int], bottleneck: bool = False, groups: int = 1) -> str:
    """With groups it is ResNeXt, whose bottlenecks are twice as wide."""
    x, width = resnet_stem(g)
    for stage, count in enumerate(repeats):
        out = (256 if bottleneck else 64) << stage
        for i in range(count):
            stride = 2 if stage and not i else 1
            if bottleneck:
                inner = out // (4 if groups == 1 else 2)
                y = g.conv_relu(x, width, inner, 1)
                y = g.conv(g.conv_relu(y, inner, inner, 3, stride, groups), inner, out, 1)
            else:
                y = g.conv(g.conv_relu(x, width, out, 3, stride), out, out, 3)
            shortcut = x if width == out else g.conv(x, width, out, 1, stride)
            x, width = g("Relu", g("Add", y, shortcut)), out
    return classify(g, x, width)


def mobilenet_v1(g: Graph) -> str:
    x, width = g.conv_relu(INPUT, 3, 32, 3, 2), 32
    for out, count, first_stride in [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]:
        for i in range(count):
            x = g.conv_relu(x, width, width, 3, 1 if i else first_stride, groups=width)
            x, width = g.conv_relu(x, width, out, 1), out
    return classify(g, x, width)


class Stage(NamedTuple):
    growth: int
    out: int
    blocks: int
    first_stride: int
    side: int = 3


def inverted_residuals(g: Graph, stages: list[Stage], activate: Callable[[str], str], gated: bool = False) -> str:
    """Each block widens, convolves depthwise and narrows. A gated one scales its channels by squeeze and excitation."""
    x, width = activate(g.conv(INPUT, 3, 32, 3, 2)), 32
    for growth, out, blocks, first_stride, side in stages:
        for i in range(blocks):
            inner = width * growth
            y = activate(g.conv(x, width, inner, 1)) if growth > 1 else x
            y = activate(g.conv(y, inner, inner, side, 1 if i else first_stride, groups=inner))
            if gated:
                squeezed = g.conv_relu(g("GlobalAveragePool", y), inner, width // 4, 1)
                y = g("Mul", y, g("Tanh", g.conv(squeezed, width // 4, inner, 1)))
            y = g.conv(y, inner, out, 1)
            x, width = g("Add", x, y) if i else y, out
    return classify(g, activate(g.conv(x, width, 1280, 1)), 1280)


def mobilenet_v2(g: Graph) -> str:
    stages = [
        Stage(1, 16, 1, 1),
        Stage(6, 24, 2, 2),
        Stage(6, 32, 3, 2),
        Stage(6, 64, 4, 2),
        Stage(6, 96, 3, 1),
        Stage(6, 160, 3, 2),
        Stage(6, 320, 1, 1),
    ]
    return inverted_residuals(g, stages, lambda x: g("Clip", x, g.constant(0), g.constant(6)))


def efficientnet(g: Graph) -> str:
    """B0's shapes, with tanh in place of the sigmoid."""
    stages = [
        Stage(1, 16, 1, 1),
        Stage(6, 24, 2, 2),
        Stage(6, 40, 2, 2, side=5),
        Stage(6, 80, 3, 2),
        Stage(6, 112, 3, 1, side=5),
        Stage(6, 192, 4, 2, side=5),
        Stage(6, 320, 1, 1),
    ]
    return inverted_residuals(g, stages, lambda x: g("Mul", x, g("Tanh", x)), gated=True)


def unet(g: Graph) -> str:
    def twice(x: str, inputs: int, outputs: int) -> str:
        return g.conv_relu(g.conv_relu(x, inputs, outputs, 3), outputs, outputs, 3)

    x, width, skips = twice(INPUT, 3, 32), 32, []
    for _ in range(3):
        skips.append(x)
        x, width = twice(g.halve(x), width, 2 * width), 2 * width
    for skip in reversed(skips):
        up = g("DepthToSpace", g.conv(x, width, 2 * width, 1), blocksize=2)
        x, width = twice(g("Concat", up, skip, axis=1), width, width // 2), width // 2
    return g.conv(x, width, 2, 1)


def vgg(g: Graph) -> str:
    """VGG-11's convolutions, without its large dense layers."""
    x, width = INPUT, 3
    for out, count in [(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)]:
        for _ in range(count):
            x, width = g.conv_relu(x, width, out, 3), out
        x = g.halve(x)
    return classify(g, x, width)


def squeezenet(g: Graph) -> str:
    x, width = g.conv_relu(INPUT, 3, 64, 3, 2), 64
    for stage in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = g.halve(x, side=3)
        for inner in stage:
            squeezed = g.conv_relu(x, width, inner, 1)
            expanded = [g.conv_relu(squeezed, inner, 4 * inner, side) for side in (1, 3)]
            x, width = g("Concat", *expanded, axis=1), 8 * inner
    return g("GlobalAveragePool", g.conv_relu(x, width, CLASSES, 1))


def densenet(g: Graph) -> str:
    def norm_relu(x: str, width: int) -> str:
        """This batch norm follows no convolution that it could be folded into."""
        return g("Relu", g("Add", g("Mul", x, g.weight(width, 1, 1, mean=1)), g.weight(width, 1, 1)))

    x, width = resnet_stem(g)
    for stage, count in enumerate([6, 12, 12, 8]):
        if stage:
            x, width = g.halve(g.conv(norm_relu(x, width), width, width // 2, 1)), width // 2
        for _ in range(count):
            grown = g.conv(g.conv_relu(norm_relu(x, width), width, 128, 1), 128, 32, 3)
            x, width = g("Concat", x, grown, axis=1), width + 32
    return classify(g, norm_relu(x, width), width)


def convnext(g: Graph) -> str:
    x, width = g.conv(INPUT, 3, 96, 5, 4), 96
    for stage, count in enumerate([2, 2, 4, 2]):
        if stage:
            x, width = g.conv(x, width, 2 * width, 3, 2), 2 * width
        for _ in range(count):
            y = g("Transpose", g.conv(x, width, width, 7, groups=width), perm=[0, 2, 3, 1])
            y = feed_forward(g, g.layer_norm(y, width), width)
            x = g("Add", x, g("Transpose", y, perm=[0, 3, 1, 2]))
    return classify(g, x, width)


def espcn(g: Graph) -> str:
    """Doubles the resolution of an image with one channel."""
    x = g("Tanh", g.conv(INPUT, 1, 64, 5))
    x = g("Tanh", g.conv(x, 64, 32, 3))
    return g("DepthToSpace", g.conv(x, 32, 4, 3), blocksize=2)


def policy(g: Graph) -> str:
    """A robot's controller, which is so small that the cost of a call counts."""
    x = g("Tanh", g.dense(INPUT, 48, 512))
    x = g("Tanh", g.dense(x, 512, 256))
    return g.dense(x, 256, 12)


class Model(NamedTuple):
    build: Callable[[Graph], str]
    input_dims: tuple[int, ...]


def encoder(length: int, *, width: int, heads: int, layers: int, batch: int = 1) -> Model:
    """BERT's layers, without the embeddings."""

    def project(g: Graph, x: str, perm: list[int]) -> str:
        return g("Transpose", g.reshape(g.dense(x, width, width), -1, length, heads, width // heads), perm=perm)

    def build(g: Graph) -> str:
        x = INPUT
        for _ in range(layers):
            q, k, v = project(g, x, [0, 2, 1, 3]), project(g, x, [0, 2, 3, 1]), project(g, x, [0, 2, 1, 3])
            scores = g("Mul", g("MatMul", q, k), g.constant((width // heads) ** -0.5))
            attended = g("Transpose", g("MatMul", g("Softmax", scores), v), perm=[0, 2, 1, 3])
            x = g.layer_norm(g("Add", x, g.dense(g.reshape(attended, -1, length, width), width, width)), width)
            x = g.layer_norm(g("Add", x, feed_forward(g, x, width)), width)
        return x

    return Model(build, (batch, length, width))


def groups(odd: bool) -> dict[str, dict[str, Model]]:
    """The models by group and name. `odd` gives them input sizes that divide less evenly into tiles."""

    def size(usual: int, irregular: int) -> int:
        return irregular if odd else usual

    image = (1, 3, size(224, 200), size(224, 200))
    resnet18 = Model(lambda g: resnet(g, [2, 2, 2, 2]), image)
    return {
        "main": {
            "resnet18": resnet18,
            "resnet50": Model(lambda g: resnet(g, [3, 4, 6, 3], bottleneck=True), image),
            "mobilenet_v2": Model(mobilenet_v2, image),
            "unet": Model(unet, image),
            "minilm": encoder(size(32, 27), width=384, heads=12, layers=6),
            "bert_base": encoder(size(128, 150), width=768, heads=12, layers=12),
            "speech_encoder": encoder(size(1500, 1300), width=384, heads=6, layers=4),
            "policy": Model(policy, (size(1, 3), 48)),
        },
        "other": {
            "vgg": Model(vgg, image),
            "squeezenet": Model(squeezenet, image),
            "densenet": Model(densenet, image),
            "resnext": Model(lambda g: resnet(g, [2, 2, 2, 2], bottleneck=True, groups=32), image),
            "efficientnet": Model(efficientnet, image),
            "convnext": Model(convnext, image),
            "espcn": Model(espcn, (1, 1, size(180, 173), size(240, 229))),
            "mobilenet_v1": Model(mobilenet_v1, image),
            "resnet18_batch": Model(resnet18.build, (size(8, 7), 3, size(96, 90), size(96, 90))),
            "vit_tiny": encoder(size(197, 170), width=192, heads=3, layers=12),
            "bert_short": encoder(size(8, 7), width=768, heads=12, layers=4),
            "bert_mini_batch": encoder(size(64, 57), width=256, heads=4, layers=4, batch=size(8, 7)),
        },
    }
