# mmdet's 1x recipe for Mask R-CNN, in iterations.
_phase = dict(
    lr=0.02,
    warmup=dict(iters=500, start_factor=0.001),
    decay=[8 / 12, 11 / 12],
    optim_wrapper=dict(optimizer=dict(type='SGD', momentum=0.9, weight_decay=1e-4)),
)
schedule = dict(
    batch_size=16, base=dict(_phase, iters=90000), increment=dict(_phase, iters=[(1, 2500), (40, 60000)])
)
del _phase
