"""Kernels' names, cut to what tells them apart. The JSON has them whole."""

import re

MAX_CHARACTERS = 60
_NAMESPACE = re.compile(r"^void |(\w+|\(anonymous namespace\)|<unnamed>)::|\((int|bool)\)")
# One template runs all of PyTorch's elementwise ops, and its arguments say which.
_GENERIC = re.compile(r"elementwise_kernel|^reduce_kernel|^multi_tensor_apply|^Kernel\d?$")
_WRAPPERS = re.compile(
    r"gpu_kernel|TensorIterator|TensorList|(Binary|[AB]?Unary)Functor$|ReduceOp$|func_wrapper"
    r"|(float|double|long|int|bool|char|void|unsigned|Half|BFloat16|Array|array|lambda|const)$"
)


def short_name(name: str) -> str:
    text = name if name.startswith("aten::") else _NAMESPACE.sub("", name[:2000])
    if re.search(r"[<(]", name) and not name.lower().startswith("mem"):
        head, *arguments = re.findall(r"[A-Za-z_]\w+", text) or [name]
        inner = next((each for each in arguments if not _WRAPPERS.match(each)), None)
        text = inner if inner and _GENERIC.search(head) else head
    return text if len(text) <= MAX_CHARACTERS else f"{text[: MAX_CHARACTERS - 1]}…"
