"""The denoising UNet and the image encoder. Their weights stay random."""

import math

from models.backend import F, Tensor, fw, nn

TIME_WIDTH = 128
HEAD_WIDTH = 64
EMBEDDING_WIDTH = 512


def conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def activated_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), conv(inputs, outputs))


class Attention(nn.Module):
    """Residual self-attention over (batch, tokens, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // HEAD_WIDTH)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        heads = self.project(x).reshape(batch, tokens, self.heads, -1).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=-1)
        scores = query @ key.transpose(2, 3) / math.sqrt(width / self.heads)
        mixed = (scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, tokens, width)
        change: Tensor = self.output(mixed)
        return x + change


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.first = activated_conv(inputs, outputs)
        self.time = nn.Linear(TIME_WIDTH, outputs)
        self.second = activated_conv(outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.attention = Attention(outputs) if attends else None

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        change = self.second(self.first(x) + self.time(time).reshape(1, -1, 1, 1))
        y: Tensor = self.shortcut(x) + change
        if self.attention is not None:
            y = self.attention(y.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(y.shape)
        return y


class UNet(nn.Module):
    """A noisy image and its time, from 0 to 1, to the velocity that leads to a clean one."""

    def __init__(self, channels: tuple[int, ...], blocks: int, attention_levels: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.time = nn.Sequential(nn.Linear(TIME_WIDTH, TIME_WIDTH), nn.SiLU())
        self.first = conv(3, channels[0])
        plan = [
            (width, level >= len(channels) - attention_levels)
            for level, width in enumerate(channels)
            for _ in range(blocks)
        ]
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        current = channels[0]
        for width, attends in plan:
            self.down.append(Block(current, width, attends))
            current = width
        self.middle = Block(current, current, attention_levels > 0)
        for width, attends in reversed(plan):
            self.up.append(Block(current + width, width, attends))
            current = width
        self.last = activated_conv(current, 3)

    def forward(self, x: Tensor, t: float) -> Tensor:
        octaves = fw.arange(TIME_WIDTH // 2, dtype=fw.float32, device=x.device) / (TIME_WIDTH // 2)
        angles = fw.exp(octaves * -math.log(10_000)).unsqueeze(0) * (1000 * t)
        time = self.time(fw.cat([angles.sin(), angles.cos()], dim=1))
        x, skips = self.first(x), []
        for index, block in enumerate(self.down):
            if index and index % self.blocks == 0:
                x = F.avg_pool2d(x, 2)
            x = block(x, time)
            skips.append(x)
        x = self.middle(x, time)
        for index, block in enumerate(self.up):
            if index and index % self.blocks == 0:
                x = F.interpolate(x, scale_factor=2.0, mode="nearest")
            x = block(fw.cat([x, skips.pop()], dim=1), time)
        velocity: Tensor = self.last(x)
        return velocity


class VisionTransformer(nn.Module):
    def __init__(self, image_size: int, patch: int, width: int, layers: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.positions = nn.Parameter(fw.randn((image_size // patch) ** 2, width) * 0.02)
        self.attentions = nn.ModuleList([Attention(width) for _ in range(layers)])
        self.perceptrons = nn.ModuleList([perceptron(width) for _ in range(layers)])
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, EMBEDDING_WIDTH))

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        for attend, transform in zip(self.attentions, self.perceptrons, strict=True):
            x = attend(x)
            x = x + transform(x)
        embedding: Tensor = self.head(x.mean(dim=1))
        return embedding


def perceptron(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
    )
