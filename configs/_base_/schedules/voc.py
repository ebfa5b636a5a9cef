# The Y-KD authors' recipe. They give increments of 1, 5 and 10 classes; other sizes are interpolated.
schedule = dict(
    batch_size=4,
    base=dict(
        iters=36000,
        lr=0.005,
        warmup=dict(iters=500, start_factor=1 / 3),
        decay=[20 / 36, 25 / 36],
        optim_wrapper=dict(optimizer=dict(type='SGD', momentum=0.9, weight_decay=1e-4)),
    ),
    increment=dict(
        iters=[(1, 2500), (5, 10000)],
        # MMA's learning rate, which the baselines share.
        lr=4e-4,
        warmup=dict(iters=500, start_factor=1 / 3),
        # Published: 0.75 for five or ten classes, and 0.8 for one.
        decay=[0.75],
        optim_wrapper=dict(optimizer=dict(type='SGD', momentum=0.9, weight_decay=1e-4)),
    ),
)
