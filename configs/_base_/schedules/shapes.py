_base_ = './cpu.py'
# Nothing is pretrained, so the backbone learns at the full learning rate.
schedule = dict(
    base=dict(iters=1500, lr=2e-3, optim_wrapper=dict(paramwise_cfg=None)),
    increment=dict(iters=[(1, 400), (2, 700)], lr=5e-4, optim_wrapper=dict(paramwise_cfg=None)),
)
