"""Provides `mmcv._ext` under mmcv-lite, with fallbacks in PyTorch for the ops that mmdet's model zoo uses.

Each fallback has the signature of the compiled op, which fills the output tensors that mmcv allocates.
torch is imported inside the functions, so that `import mmcis` stays fast.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import product
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from torch import Tensor

EXTENSION = 'mmcv._ext'
AVERAGE_POOLING = 1
#: A deformable convolution's offset that lies outside any feature map.
OUTSIDE_OFFSET = -1e6
NAIVE_NMS, LINEAR_NMS, GAUSSIAN_NMS = range(3)

FALLBACKS: dict[str, Callable[..., Any]] = {}


def install_op_fallbacks() -> None:
    mmcv = find_spec('mmcv')
    if mmcv is None:
        raise ImportError(
            "mmcis needs mmcv. Run `pip install 'mmcv-lite>=2.1,<2.2' openmim 'setuptools<81'` "
            '(the `lite` extra; it needs no compiler), or install a compiled mmcv 2.1.'
        )
    if EXTENSION in sys.modules or PathFinder.find_spec(EXTENSION, mmcv.submodule_search_locations):
        return
    module = module_from_spec(ModuleSpec(EXTENSION, loader=None))
    vars(module).update(FALLBACKS, __getattr__=_get_missing_op)
    sys.modules[EXTENSION] = module


def _get_missing_op(name: str) -> Callable[..., NoReturn]:
    """mmcv looks every op up on import, so an absent one may only fail when it is called."""
    if name.startswith('__'):
        raise AttributeError(name)
    return partial(_raise_missing_op, name)


def _raise_missing_op(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f'The op `{name}` is not in mmcv-lite. Uninstall mmcv-lite and install the full, compiled mmcv.'
    )


def _register_fallback(op: Callable[..., Any]) -> Callable[..., Any]:
    FALLBACKS[op.__name__] = op
    return op


def _write_gradients(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor, grads: Sequence[Tensor]
) -> None:
    """Fill `grads` with the gradients of `forward` by `inputs`, through autograd."""
    import torch

    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = forward(*leaves)
    for grad, value in zip(grads, torch.autograd.grad(output, leaves, grad_output.to(output)), strict=True):
        grad.copy_(value)


@_register_fallback
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    from torchvision import ops

    boxes = boxes.float()
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return ops.nms(boxes, scores.float(), iou_threshold)


@_register_fallback
def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    *argmax: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    from torchvision import ops

    if pool_mode != AVERAGE_POOLING:
        _raise_missing_op('roi_align with max pooling')
    size = (aligned_height, aligned_width)
    output.copy_(ops.roi_align(features.float(), rois.float(), size, spatial_scale, sampling_ratio, aligned))


@_register_fallback
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    import torch

    geometry = (spatial_scale, aligned_height, aligned_width, *grad_input.shape, sampling_ratio, aligned)
    grad_input.copy_(torch.ops.torchvision._roi_align_backward(grad_output.float(), rois.float(), *geometry))


@_register_fallback
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    *,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    import numpy as np

    corners = boxes.detach().float().numpy() + np.array([0, 0, offset, offset], np.float32)
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    indices, decayed_scores = np.arange(len(corners)), scores.detach().float().numpy()
    kept_indices, kept_scores = [], []
    while len(indices):
        best = indices[decayed_scores.argmax()]
        kept_indices.append(int(best))
        kept_scores.append(float(decayed_scores.max()))
        lower = np.maximum(corners[indices, :2], corners[best, :2])
        intersections = (np.minimum(corners[indices, 2:], corners[best, 2:]) - lower).clip(0).prod(1)
        ious = intersections / (areas[indices] + areas[best] - intersections).clip(1e-12)
        if method == GAUSSIAN_NMS:
            decayed_scores = decayed_scores * np.exp(-(ious**2) / sigma)
        else:
            decayed_scores = decayed_scores * np.where(
                ious < iou_threshold, 1, (1 - ious) * (method == LINEAR_NMS)
            )
        is_remaining = (decayed_scores >= min_score) & (indices != best)
        indices, decayed_scores = indices[is_remaining], decayed_scores[is_remaining]
    dets[: len(kept_indices), :4] = boxes[kept_indices]
    dets[: len(kept_indices), 4] = dets.new_tensor(kept_scores)
    return boxes.long().new_tensor(kept_indices)


def _bind_deform_conv(options: dict[str, Any]) -> Callable[..., Tensor]:
    """Return torchvision's op as a function of (input, offset, weight, mask). It infers the groups."""
    from torchvision import ops

    key_formats = (
        ('d{}', 'pad{}', 'dilation{}') if 'dH' in options else ('stride_{}', 'pad_{}', 'dilation_{}')
    )
    axes = 'HW' if 'dH' in options else 'hw'
    geometry = [tuple(options[key.format(axis)] for axis in axes) for key in key_formats]

    def deform_conv(input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = None if mask is None else mask.float()
        # On NaN, torchvision reads out of bounds and crashes, whereas mmcv samples zero.
        offset = offset.float().nan_to_num(nan=OUTSIDE_OFFSET)
        return ops.deform_conv2d(input.float(), offset, weight.float(), None, *geometry, mask=mask)

    return deform_conv


@_register_fallback
def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *buffers: Tensor, **options: Any
) -> None:
    output.copy_(_bind_deform_conv(options)(input, offset, weight))


@_register_fallback
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    *buffers: Tensor,
    **options: Any,
) -> None:
    forward = partial(_bind_deform_conv(options), weight=weight.detach())
    _write_gradients(forward, (input, offset), grad_output, (grad_input, grad_offset))


@_register_fallback
def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad_output: Tensor, grad_weight: Tensor, *buffers: Tensor, **options: Any
) -> None:
    # The weight's gradient does not depend on its value.
    forward = partial(_bind_deform_conv(options), input.detach(), offset.detach())
    _write_gradients(forward, (grad_weight.clone(),), grad_output, (grad_weight,))


@_register_fallback
def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: Any) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    output.copy_(_bind_deform_conv(options)(input, offset, weight, mask))
    if with_bias:
        output += bias[:, None, None]


@_register_fallback
def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: Any) -> None:
    input, weight, _, _, offset, mask, _ = tensors[:7]
    grad_input, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = tensors[7:]
    grads = grad_input, grad_offset, grad_weight, grad_mask
    _write_gradients(_bind_deform_conv(options), (input, offset, weight, mask), grad_output, grads)
    if with_bias:
        grad_bias.copy_(grad_output.sum((0, 2, 3)))


@_register_fallback
def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, start_inds: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """mmcv uses its PyTorch version only for tensors on a CPU."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)


@_register_fallback
def ms_deform_attn_backward(*tensors: Tensor, im2col_step: int) -> None:
    value, shapes, start_inds, locations, weights, grad_output, *grads = tensors

    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return ms_deform_attn_forward(value, shapes, start_inds, locations, weights, im2col_step)

    _write_gradients(attend, (value, locations, weights), grad_output, grads)


def _reassemble_features(
    features: Tensor, masks: Tensor, *, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    """CARAFE: each output pixel is a weighted sum of the window around its source pixel."""
    from torch.nn import functional

    batch_size, channels, height, width = features.shape
    padded = functional.pad(features, [kernel_size // 2] * 4).unflatten(1, (group_size, -1))
    weights = masks.reshape(
        batch_size, group_size, 1, kernel_size, kernel_size, height, scale_factor, width, -1
    )
    output = features.new_zeros(())
    for row, column in product(range(kernel_size), repeat=2):
        window = padded[..., row : row + height, None, column : column + width, None]
        output = output.addcmul(window, weights[:, :, :, row, column])
    return output.reshape(batch_size, channels, height * scale_factor, width * scale_factor)


@_register_fallback
def carafe_forward(*tensors: Tensor, **options: int) -> None:
    features, masks, saved_features, _, _, output = tensors
    saved_features.copy_(features)  # `carafe_backward` receives this buffer in place of `features`.
    output.copy_(_reassemble_features(features, masks, **options))


@_register_fallback
def carafe_backward(*tensors: Tensor, **options: Any) -> None:
    grad_output, features, masks = tensors[:3]
    _write_gradients(partial(_reassemble_features, **options), (features, masks), grad_output, tensors[-2:])
