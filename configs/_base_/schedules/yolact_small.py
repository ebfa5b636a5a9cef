# The recipe for a CPU.
_shared = dict(
    warmup=dict(iters=30, start_factor=0.01),
    decay='cosine',
    optim_wrapper=dict(
        optimizer=dict(type='AdamW', weight_decay=0.05),
        paramwise_cfg=dict(custom_keys={'backbone': dict(lr_mult=0.25)}),
        clip_grad=dict(max_norm=10),
    ),
)
schedule = dict(
    batch_size=2,
    base=dict(iters=2400, lr=1e-3, **_shared),
    expert=dict(iters=[(2, 300), (6, 800), (18, 2400)], lr=1e-3, **_shared),
    increment=dict(iters=[(2, 400), (6, 1000), (18, 2400)], lr=5e-4, **_shared),
)
del _shared
