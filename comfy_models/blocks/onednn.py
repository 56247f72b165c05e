"""oneDNN's float32 kernels for x86, with weights packed once.

torch sends matrix products to MKL, which on AMD processors is less than half as fast, and repacks a convolution's
weights on every call. These operators are the ones that its own compiler emits for the CPU.
"""

import itertools

import torch
from torch import Tensor

SCORES_AT_ONCE = 2**20


def suits(tensor: Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


def pack_linear(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)  # A typical number of rows, as a hint for the layout.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def pack_conv(weight: Tensor, stride: int, padding: int) -> Tensor:
    typical_input = [1, weight.shape[1], 64, 64]
    return torch.ops.mkldnn._reorder_convolution_weight(weight, [padding] * 2, [stride] * 2, [1, 1], 1, typical_input)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    return torch.ops.mkldnn._convolution_pointwise(
        x, weight, bias, [padding] * 2, [stride] * 2, [1, 1], 1, "none", [], ""
    )


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """All are [batch, heads, tokens, width]. One head and one block of queries at a time, which bounds the scores."""
    result, rows = torch.empty_like(q), max(SCORES_AT_ONCE // k.shape[2], 64)
    for head in itertools.product(*map(range, q.shape[:2])):
        keys, values = pack_linear(k[head] * q.shape[-1] ** -0.5), pack_linear(v[head].T.contiguous())
        for queries, answers in zip(q[head].contiguous().split(rows), result[head].split(rows), strict=True):
            scores = linear(queries, keys)
            answers.copy_(linear(torch.softmax(scores, -1, out=scores), values))
    return result
