"""Muon (Jordan et al. 2024) for convolution kernels, with AdamW for all other parameters."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mmcis.registry import OPTIMIZERS

#: The odd polynomial that moves every singular value towards 1.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 4


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular vectors unchanged and its singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.Optimizer):
    """Updates hidden convolutions by orthogonalized Nesterov momentum, and the rest by AdamW.

    `torch.optim.Muon` accepts only 2-D parameters, and computes in bfloat16, which most CPUs emulate.

    Args:
        muon_lr_mult: Muon's learning rate, as a multiple of `lr`.
        min_channels: a convolution with fewer output channels is a prediction layer, and uses AdamW.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        muon_lr_mult: float = 5.0,
        min_channels: int = 32,
    ) -> None:
        super().__init__(params, {'lr': lr, 'betas': tuple(betas), 'weight_decay': weight_decay})
        self.muon_lr_mult, self.min_channels = muon_lr_mult, min_channels

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            adamw_params = []
            for param in group['params']:
                if param.grad is None:
                    continue
                if param.dim() == 4 and len(param) >= self.min_channels:
                    self._step_muon(param, group)
                else:
                    adamw_params.append(param)
            self._step_adamw(adamw_params, group)
        return loss

    def _step_muon(self, param: Tensor, group: dict[str, Any]) -> None:
        assert param.grad is not None
        state, beta, lr = self.state[param], group['betas'][0], group['lr'] * self.muon_lr_mult
        if not state:
            state['exp_avg'] = torch.zeros_like(param)
        momentum = state['exp_avg'].lerp_(param.grad, 1 - beta)
        # Flattening in channels-last order copies nothing, and column order does not change the result.
        direction = param.grad.lerp(momentum, beta).movedim(1, 3)
        update = orthogonalize(direction.flatten(1)).view_as(direction).movedim(3, 1)
        param.mul_(1 - lr * group['weight_decay']).sub_(update, alpha=lr)

    def _step_adamw(self, params: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if not state:
                zeros = torch.zeros_like(param)
                state.update(step=torch.tensor(0.0), exp_avg=zeros, exp_avg_sq=zeros.clone())
        adamw(
            params,
            [param.grad for param in params if param.grad is not None],
            [state['exp_avg'] for state in states],
            [state['exp_avg_sq'] for state in states],
            [],
            [state['step'] for state in states],
            amsgrad=False,
            beta1=group['betas'][0],
            beta2=group['betas'][1],
            lr=group['lr'],
            weight_decay=group['weight_decay'],
            eps=1e-8,
            maximize=False,
        )
