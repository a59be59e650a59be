import os

from stepprof.bench import case, module, tensor


def raises(fw, x):
    raise RuntimeError("planted\nsecond line")


def aborts(fw, x):
    if fw.__name__ == "oneflow":
        os.write(2, b"noise\nF0101 op.cpp:1] Check failed: planted\n")
        os.abort()
    return x + 1


def prints(fw, x):
    print("noise")
    return x * 2


def differs(fw, x):
    return x + (fw.__name__ == "oneflow")


X = tensor(8, 16)
CASES = [
    case(raises, X),
    case(aborts, X),
    case(prints, X),
    case(differs, X),
    case("nn.functional.group_norm", X, 2),  # OneFlow 0.9 lacks it
    case(module("nn.Linear", 16, 4), X, backward=True),
    case("reshape", X, (-1,)),
    case("bernoulli", tensor(64, between=(0, 1)), random=True),
    case("matmul", tensor(600, 600), tensor(600, 600)),
]
