"""Writes two of timm's classifiers as ONNX, from their checkpoints and without PyTorch."""

import itertools

import numpy as np
from formats.onnx_models import declared, graph_model
from onnx import helper


class Writer:
    """Adds NCHW nodes. Batch norms stay separate, as in an export without optimisation."""

    def __init__(self, checkpoint):
        self._checkpoint = checkpoint
        self._nodes = []
        self._constants = {"zero": np.float32(0), "six": np.float32(6)}

    def node(self, operator, *inputs, **attributes):
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _weights(self, module, *names):
        keys = [f"{module}.{name}" for name in names]
        self._constants.update({key: self._checkpoint[key] for key in keys})
        return keys

    def conv_norm(self, x, conv, norm, stride=1, depthwise=False):
        outputs, _, size, _ = self._checkpoint[f"{conv}.weight"].shape
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        group = outputs if depthwise else 1
        x = self.node("Conv", x, *self._weights(conv, "weight"), group=group, **geometry)
        statistics = self._weights(norm, "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", x, *statistics)

    def relu6(self, x):
        return self.node("Clip", x, "zero", "six")

    def classify(self, x, head):
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        logits = self.node("Gemm", features, *self._weights(head, "weight", "bias"), transB=1)
        inputs = [declared("x", np.empty((1, 3, 224, 224), np.float32))]
        outputs = [declared(logits, np.empty((1, 1000), np.float32))]
        return graph_model(self._nodes, inputs, outputs, self._constants).SerializeToString()


def mobilenet_v2(checkpoint):
    net = Writer(checkpoint)
    x = net.relu6(net.conv_norm("x", "conv_stem", "bn1", stride=2))
    x = net.relu6(net.conv_norm(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", depthwise=True))
    x = net.conv_norm(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (repeats, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for repeat in range(repeats):
            block, step = f"blocks.{stage}.{repeat}", 1 if repeat else stride
            y = net.relu6(net.conv_norm(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = net.relu6(net.conv_norm(y, f"{block}.conv_dw", f"{block}.bn2", step, True))
            y = net.conv_norm(y, f"{block}.conv_pwl", f"{block}.bn3")
            x = net.node("Add", y, x) if repeat else y
    return net.classify(net.relu6(net.conv_norm(x, "conv_head", "bn2")), "classifier")


def resnet18(checkpoint):
    net = Writer(checkpoint)
    x = net.node("Relu", net.conv_norm("x", "conv1", "bn1", stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, repeat in itertools.product(range(1, 5), range(2)):
        block, stride = f"layer{stage}.{repeat}", 2 if stage > 1 and not repeat else 1
        y = net.node("Relu", net.conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = net.conv_norm(y, f"{block}.conv2", f"{block}.bn2")
        if stride > 1:
            x = net.conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.node("Relu", net.node("Add", y, x))
    return net.classify(x, "fc")
