# For a few hundred images on a CPU.
_phase = dict(
    warmup=dict(iters=30, start_factor=0.03),
    decay='cosine',
    optim_wrapper=dict(
        optimizer=dict(type='AdamW', weight_decay=0.05),
        paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.25))),
        clip_grad=dict(max_norm=10),
    ),
)
schedule = dict(
    batch_size=2,
    base=dict(_phase, iters=1800, lr=1e-3),
    increment=dict(_phase, iters=[(1, 400), (2, 600), (6, 600), (18, 1800)], lr=1e-3),
)
del _phase
