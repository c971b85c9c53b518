"""A kernel that Triton launches through CUDA's driver. Triton reads its source from this file."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = offsets < count
    tl.store(target + offsets, tl.load(source + offsets, mask=is_inside) * 2, mask=is_inside)


def scale(tensor):
    source = tensor.contiguous()
    target = torch.empty_like(source)
    scale_kernel[(triton.cdiv(source.numel(), 1024),)](source, target, source.numel(), BLOCK=1024)
    return target
