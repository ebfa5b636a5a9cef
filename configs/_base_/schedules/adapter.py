# The increment of `retain`, for any base model, at a batch size of 2.
# Use it as `schedule = dict(increment=dict(_base_.pop('adapter_phase'), _delete_=True))`.
adapter_phase = dict(
    iters=dict(constant=150, per_class=50, per_image=1.5),
    lr=2e-3,
    warmup=dict(iters=30, start_factor=0.03),
    decay='cosine',
    optim_wrapper=dict(optimizer=dict(type='MuonAdamW', weight_decay=0.05), clip_grad=dict(max_norm=5)),
)
