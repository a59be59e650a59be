"""The built-in cases. This is an ordinary case file: copy it to start your own."""

import numpy as np

from stepprof.bench import DEVICE, case, module, tensor

# ResNet-50's second stage, for one image and for a batch; its classifier; and its logits.
ONE = tensor(1, 128, 28, 28)
BATCH = tensor(16, 128, 28, 28)
FEATURES = tensor(16, 2048)
LOGITS = tensor(16, 1000)
LABELS = tensor(16, between=(0, 1000), dtype="int64")

# NeuS: 512 rays of 128 samples, and a hidden layer for one round of 16 samples.
SAMPLES = tensor(512, 128, between=(0.5, 1))
ORDER = tensor(512, 128, between=(0, 128), dtype="int64")
CDF = np.linspace(0, 1, 128, dtype=np.float32)[None].repeat(512, axis=0)
POINTS = tensor(65536, 3)
HIDDEN = tensor(8192, 256)

CASES = [
    case("add", ONE, ONE),
    case("add", BATCH, BATCH),
    case("mul", BATCH, tensor(1, 128, 1, 1)),
    case("abs", BATCH),
    case("exp", BATCH),
    case("sigmoid", BATCH),
    case("nn.functional.relu", ONE),
    case("nn.functional.relu", BATCH, backward=True),
    case("nn.functional.selu", BATCH),
    case("nn.functional.logsigmoid", BATCH),
    case(module("nn.GELU"), BATCH),
    case("bernoulli", tensor(1, 128, 28, 28, between=(0, 1)), random=True),
    case("nn.functional.dropout", ONE, 0.5, random=True),
    case("sum", BATCH),
    case("mean", BATCH, dim=(2, 3)),
    case("argmin", ONE, dim=1),
    case("nn.functional.cosine_similarity", ONE, ONE, dim=1),
    case("nn.functional.softmax", LOGITS, dim=1),
    case(module("nn.CrossEntropyLoss"), LOGITS, LABELS, backward=True),
    case("reshape", BATCH, (16, -1)),
    case("permute", BATCH, (0, 2, 3, 1)),
    case("cat", [BATCH, BATCH], dim=1),
    case("nn.functional.conv2d", ONE, tensor(128, 128, 3, 3), padding=1),
    case("nn.functional.conv2d", BATCH, tensor(128, 128, 1, 1)),
    case(module("nn.Conv2d", 128, 128, 3, padding=1), ONE, backward=True),
    case(module("nn.BatchNorm2d", 128), BATCH),
    case(module("nn.BatchNorm2d", 128), ONE, backward=True),
    case(module("nn.MaxPool2d", 3, 2, 1), tensor(1, 64, 112, 112)),
    case(module("nn.AdaptiveAvgPool2d", 1), tensor(16, 2048, 7, 7)),
    case(module("nn.Linear", 2048, 1000), FEATURES, backward=True),
    case("matmul", HIDDEN, tensor(256, 256)),
    case(module("nn.Softplus", beta=100), HIDDEN),
    case("sin", POINTS),
    case("linalg.norm", POINTS, dim=1),
    case("linspace", 0.0, 1.0, 64, device=DEVICE),
    case("clamp", SAMPLES, 0.6, 0.9),
    case("where", tensor(512, 128, between=(0, 2), dtype="bool"), SAMPLES, SAMPLES),
    case("sort", SAMPLES, dim=1),
    case("searchsorted", CDF, tensor(512, 16, between=(0, 1)), right=True),
    case("gather", SAMPLES, 1, ORDER),
    case("cumsum", SAMPLES, dim=1),
    case("cumprod", tensor(512, 128, between=(0.9, 1)), dim=1, backward=True),
]
