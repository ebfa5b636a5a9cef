import pytest
import torch

from mmcis.engine.muon import MuonAdamW, orthogonalize


@pytest.mark.parametrize('shape', [(8, 40), (40, 8)])
def test_orthogonalize_keeps_singular_vectors_and_evens_singular_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    rotated = left.T @ orthogonalize(left * torch.logspace(0, 1.3, 8) @ right) @ right.T
    torch.testing.assert_close(rotated, rotated.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < rotated.diag().min() <= rotated.diag().max() < 1.25


def test_kernels_follow_muon_and_other_parameters_follow_adamw():
    kernel, bias = torch.randn(32, 4, 3, 3, requires_grad=True), torch.randn(32, requires_grad=True)
    reference_bias, initial_kernel = bias.detach().clone().requires_grad_(), kernel.detach().clone()
    optimizer = MuonAdamW([kernel, bias], lr=0.01, weight_decay=0.1)
    reference = torch.optim.AdamW([reference_bias], lr=0.01, weight_decay=0.1)
    kernel.grad = torch.randn_like(kernel)
    for _ in range(2):
        bias.grad = reference_bias.grad = torch.randn(32)
        optimizer.step()
        reference.step()
    torch.testing.assert_close(bias, reference_bias)
    # With a constant gradient, the momentum changes only in length.
    update = 0.05 * orthogonalize(kernel.grad.flatten(1)).view_as(kernel)
    torch.testing.assert_close(kernel, (initial_kernel * 0.995 - update) * 0.995 - update, atol=1e-4, rtol=0)
