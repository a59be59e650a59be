"""The network, with the stride in each block's 3×3 convolution."""

from models.backend import F, Tensor, nn

STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, blocks, first stride
EXPANSION = 4


def normed_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * EXPANSION
        self.reduce = normed_conv(inputs, width, 1)
        self.mix = normed_conv(width, width, 3, stride)
        self.expand = normed_conv(width, outputs, 1)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = normed_conv(inputs, outputs, 1, stride) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.expand(F.relu(self.mix(F.relu(self.reduce(x))))) + self.shortcut(x))


def make_resnet50(classes: int = 1000) -> nn.Module:
    channels = 64
    layers = [normed_conv(3, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for width, blocks, stride in STAGES:
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, 1 if block else stride))
            channels = width * EXPANSION
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return nn.Sequential(*layers, *head)
