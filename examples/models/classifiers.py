"""ResNet-18 and MobileNetV2 in plain `torch.nn`, and their export to ONNX."""

import torch
from torch import nn

IMAGE = (3, 224, 224)


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions and a shortcut. The names are those in timm's checkpoints."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity() if stride == 1 else unit(inputs, outputs, 1, stride)

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                ResidualBlock(inputs, outputs, outputs // inputs),
                ResidualBlock(outputs, outputs, 1),
            )
            for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, image):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Bottleneck(nn.Module):
    """Widens the channels, filters each alone, and narrows them again."""

    def __init__(self, inputs, outputs, stride, expansion):
        super().__init__()
        wide = inputs * expansion
        widen = [unit(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [unit(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        self.body = nn.Sequential(*widen, *depthwise, unit(wide, outputs, 1))
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x):
        return x + self.body(x) if self.has_shortcut else self.body(x)


class MobileNetV2(nn.Sequential):
    def __init__(self):
        layers, inputs = [unit(3, 32, 3, 2), nn.ReLU6(), Bottleneck(32, 16, 1, expansion=1)], 16
        stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
        for outputs, blocks, first_stride in stages:
            for stride in [first_stride] + [1] * (blocks - 1):
                layers.append(Bottleneck(inputs, outputs, stride, expansion=6))
                inputs = outputs
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, 1000)]
        super().__init__(*layers, unit(inputs, 1280, 1), nn.ReLU6(), *head)


def unit(inputs, outputs, size, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def with_random_weights(network_type, seed=0):
    """Its statistics come from one batch. Without them, the signal would fade layer by layer."""
    torch.manual_seed(seed)
    network = network_type()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.randn(4, *IMAGE))
    return network.eval()


def to_onnx(network):
    """The model, with an input "image" whose first dimension is the symbol "batch"."""
    program = torch.onnx.export(
        network,
        (torch.zeros(2, *IMAGE),),
        input_names=["image"],
        dynamic_shapes=({0: "batch"},),
        dynamo=True,
        verbose=False,
    )
    return program.model_proto
