"""Builds a model for saved weights, and rejects weights that do not fit it."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmcis.utils.errors import InputError

_RANDOM_FILLS = ('kaiming_uniform_', 'normal_', 'uniform_')
_FACTORIES = (torch.empty, torch.zeros, torch.ones)
_BN_COUNTER_SUFFIX = '.num_batches_tracked'


def validate_state_dict(weights: Any, origin: str) -> dict[str, Tensor]:
    if not isinstance(weights, dict) or not weights:
        raise InputError(f'{origin} holds no weights.')
    for name, tensor in weights.items():
        if not (isinstance(name, str) and isinstance(tensor, Tensor)):
            raise InputError(f'{origin} holds no weights, or other things among them.')
        # A view can claim any size over a single stored number.
        dense = tensor.layout == torch.strided and tensor.is_cpu and not tensor.is_quantized
        if not dense or tensor.numel() * tensor.element_size() > tensor.untyped_storage().nbytes():
            raise InputError(f'{origin} is corrupt: {name} is not stored completely.')
        # Much faster than testing each element. No model's weights add up to overflow.
        if not tensor.sum(dtype=torch.float32).isfinite():
            raise InputError(f'{origin} is corrupt: {name} is not finite.')
    return {name: tensor.detach() for name, tensor in weights.items()}


class BoundedConstruction(TorchFunctionMode):
    """Encloses the construction of a model that `weights` will fill.

    It skips random initialization, which is most of the cost, and stops a model far larger than the weights.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        # Constructors also make tensors that they discard.
        self.remaining_elements = 4 * sum(tensor.numel() for tensor in weights.values()) + 10**8
        self.remaining_tensors = 4 * len(weights) + 5000

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, '__name__', '') in _RANDOM_FILLS:
            return args[0] if args else kwargs['tensor']
        if args and (func in _FACTORIES or func is Tensor.clone):
            shape = (
                args[0].shape if func is Tensor.clone else args[0] if isinstance(args[0], Sequence) else args
            )
            self.remaining_elements -= prod(shape)
            self.remaining_tensors -= 1
            if min(self.remaining_elements, self.remaining_tensors) < 0:
                raise InputError('its config describes a far larger model than its weights.')
        return func(*args, **kwargs)


def load_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load `weights` strictly, except for BatchNorm's counters, which old files lack."""
    expected = model.state_dict()
    problems = {
        'are missing': [
            name for name in expected if name not in weights and not name.endswith(_BN_COUNTER_SUFFIX)
        ],
        'are unexpected': [
            name for name in weights if name not in expected and not name.endswith(_BN_COUNTER_SUFFIX)
        ],
        'have another shape': [
            f'{name} ({list(weights[name].shape)}, not {list(tensor.shape)})'
            for name, tensor in expected.items()
            if name in weights and weights[name].shape != tensor.shape
        ],
    }
    if messages := [
        f'{len(names)} {problem}, such as {names[0]}' for problem, names in problems.items() if names
    ]:
        raise InputError(f'the weights do not fit the model: {"; ".join(messages)}.')
    model.load_state_dict({name: weights.get(name, tensor) for name, tensor in expected.items()})
