"""What a kernel does, from its name and its op. A name that no rule knows stays unknown."""

import re
from enum import Enum
from functools import lru_cache

from stepprof.recording.kernels import KernelCalls

KINDS = (
    "matmul",
    "convolution",
    "attention",
    "normalisation",
    "elementwise",
    "reduction",
    "optimizer",
    "communication",
    "copy",
    "other",
)
PRODUCT_KINDS = ("matmul", "convolution")


class Arithmetic(Enum):
    """How a product's kernel multiplies. AMD's matrix cores count as tensor cores."""

    FLOAT32 = "float32 off the tensor cores"
    PLAIN = "another type off the tensor cores"
    TF32 = "TF32 on the tensor cores"
    MATRIX_FLOAT32 = "float32 on AMD's matrix cores"
    TENSOR = "another type on the tensor cores"
    UNKNOWN = "unknown"

    @property
    def uses_tensor_cores(self) -> bool | None:
        if self is Arithmetic.UNKNOWN:
            return None
        return self not in (Arithmetic.FLOAT32, Arithmetic.PLAIN)


def _rules(**patterns: str) -> list[tuple[str, re.Pattern[str]]]:
    return [(kind, re.compile(pattern, re.IGNORECASE)) for kind, pattern in patterns.items()]


_COMMUNICATION = re.compile(r"^(void )?(nccl|rccl|msccl)|^(c10d|_c10d_functional)::", re.IGNORECASE)
_TRANSFER = re.compile(r"^mem(cpy|set)\b", re.IGNORECASE)
_LAYOUT = re.compile(
    r"nchw(to|2)nhwc|nhwc(to|2)nchw|tensorTransform|^batched_transpose_|transpose_(nchw|cnhw)",
    re.IGNORECASE,
)
# Inductor names a kernel after the ops that it has fused, or merely follows, such as `addmm`.
_TRITON = re.compile(r"^triton_(poi|red|per|for|spl|tem)_")
_TRITON_KINDS = _rules(
    attention=r"^triton_tem_.*attention",
    convolution=r"^triton_tem_.*convolution",
    matmul=r"^triton_tem_",
    normalisation=r"^triton_(red|per|spl).*(_norm|softmax)",
    reduction=r"^triton_(red|per|spl)",
    elementwise=r"",
)
# Every kernel of such an op serves it: a convolution may be made of products and transposes.
_BY_OP = _rules(
    attention=r"^aten::_?scaled_dot_product_(flash|efficient|cudnn)|flash_attn|flash_attention",
    convolution=r"::\w*conv(olution|\dd|_transpose|_depthwise)",
    normalisation=r"::\w*(batch|layer|group|instance|rms)_?norm",
)
_BY_NAME = _rules(
    attention=r"flash_?(fwd|bwd|attn|attention)|fmha|attention|sdpa|(^|_)attn_|^bwd_kernel_d[kq]",
    other=r"embedding",  # FBGEMM's lookups name the optimizer that they have fused.
    optimizer=r"adam|sgd|lamb(?!d)|adagrad|rmsprop|adadelta|lion_|optimizer",
    normalisation=r"(batch|layer|group|instance|rms)_?norm|\bbn_(fw|bw)|soft_?max|GammaBeta"
    r"|RowwiseMoments|ln_(fwd|bwd)",
    convolution=r"conv(?!ert)|[sh]\d*cudnn|dgrad|wgrad|fprop|winograd|igemm_(fwd|bwd|wrw)"
    r"|(im|vol)2col|col2(im|vol)",
    matmul=r"(?<!fb)gemm|gemv|matmul|nvjet|^Cijk_|splitKreduce|\bdot_kernel"
    r"|^aten::_?(\w*mm|(add)?mv|linear|dot|einsum)_?$",
    copy=r"copy|^aten::(to|cat|stack|clone|contiguous)$",
    reduction=r"reduc(e|tion)|scan|nll_loss|LpNorm"
    r"|^aten::(sum|mean|a?max|a?min|argm..|var\w*|std\w*|\w*norm|cumsum|prod|all|any)$",
    elementwise=r"elementwise|multi_tensor_apply|dropout|masked_scale"
    r"|^aten::(_foreach_\w+|(add|r?sub|mul|div|neg|abs|exp|log|r?sqrt|pow|sin|cos|erf|tanh|sigmoid"
    r"|(leaky_)?relu|[gs]?elu|silu|mish|hard\w+|softplus|threshold|clamp(_min|_max)?|where|lerp"
    r"|addc(mul|div)|(masked_)?fill|zero|bernoulli|reciprocal|eq|ne|[gl][te])(_backward)?_?)$",
)

_TENSOR_CORES = re.compile(
    r"tensorop|wmma|[hsi](884|1688|16816|8816|16832)|tensor\d+x\d+x\d+|[hi]mma|gmma|nvjet"
    r"|xmma_\w*(tf32|f16|e4m3|e5m2|i8)|xdl|mfma|_MI\d+x\d+|^igemm_\w+_gtcx"
)
_FLOAT32 = re.compile(
    r"sgemm|scudnn|cgemm|ffma|^Cijk_[A-Za-z]+_[A-Za-z]+_SB?_|^igemm_\w+_fp32_"
    r"|(grad\w*_engine\w*|gemv\w*|gemmSN\w*|gemmk1\w*|conv\w*_(engine|kernel\w*))<[^>]*\bfloat\b"
)
_PLAIN = re.compile(
    r"[sdhz]gemm|[sh]cudnn|simt|gemv|gemmSN|gemmk1|_engine|depthwise|naive_conv|^Cijk_"
)
_NOT_FLOAT32 = re.compile(r"half|bfloat16|double|fp16|bf16", re.IGNORECASE)
# These prepare a product's operands or finish its result, whichever way it is multiplied.
_HELPER = re.compile(
    r"elementwise|reduce_kernel|splitKreduce|winograd\w*(Data|Filter|Output|Delta)|WinogradTiles"
    r"|(im|vol)2col|col2(im|vol)|fft|SubTensorOp|scalePacked|compute\w*Offsets|Padding|flip_filter"
)


def kind_of(kernel: KernelCalls) -> str:
    return _kind(kernel.name, kernel.product.op, kernel.op, kernel.phase == "optimizer")


@lru_cache(maxsize=1 << 14)
def _kind(name: str, product: str, op: str, is_in_update: bool) -> str:
    if _COMMUNICATION.search(name):
        return "communication"
    if is_transfer(name):
        return "copy"
    if is_in_update:
        return "optimizer"
    if _TRITON.search(name):
        return _first(_TRITON_KINDS, name) or "other"
    if not op and "multi_tensor_apply" in name:  # Hardly anything else works on lists of tensors.
        return "optimizer"
    by_op, by_name = _first(_BY_OP, product or op), _first(_BY_NAME, name)
    if by_op is None and by_name is None and _LAYOUT.search(name):
        return "copy"
    return by_op or by_name or ("matmul" if product else "other")


def is_transfer(name: str) -> bool:
    """Whether it is a copy or a fill that the driver makes, and no kernel."""
    return bool(_TRANSFER.search(name))


def _first(rules: list[tuple[str, re.Pattern[str]]], text: str) -> str | None:
    return next((kind for kind, pattern in rules if pattern.search(text)), None)


@lru_cache(maxsize=1 << 14)
def is_layout_conversion(name: str) -> bool:
    return bool(_LAYOUT.search(name))


@lru_cache(maxsize=1 << 14)
def arithmetic_of(name: str) -> Arithmetic | None:
    """For a kernel of a product or a convolution. It is None for one that only helps."""
    is_float32 = bool(_FLOAT32.search(name)) and not _NOT_FLOAT32.search(name)
    if _TENSOR_CORES.search(name):
        # Only TF32 has the shape 16x8x8 with no narrower type named beside it.
        if re.search(r"tf32|tensorop_s1688(?!\w*f16)", name):
            return Arithmetic.TF32
        return Arithmetic.MATRIX_FLOAT32 if is_float32 else Arithmetic.TENSOR
    if is_float32:
        return Arithmetic.FLOAT32
    if _HELPER.search(name) or _LAYOUT.search(name):
        return None
    return Arithmetic.PLAIN if _PLAIN.search(name) else Arithmetic.UNKNOWN
