# The multi-teacher paper's recipe for SBD. The expert's iterations are its authors' code's, and the warm-up
# is mmdet's. The paper gives one schedule for all its models, so every increment takes the base step's.
_shared = dict(
    warmup=dict(iters=500, start_factor=0.1),
    decay=[60 / 120, 100 / 120],
    optim_wrapper=dict(optimizer=dict(type='SGD', momentum=0.9, weight_decay=5e-4)),
)
schedule = dict(
    batch_size=8,
    base=dict(iters=120_000, lr=1e-4, **_shared),
    expert=dict(iters=50_000, lr=1e-4, **_shared),
    increment=dict(iters=120_000, lr=5e-5, **_shared),
)
del _shared
