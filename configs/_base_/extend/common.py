# The defaults of `mmcis extend`. It adds the data, and scales each phase to the data and the model:
# `iters` is for a dataset that needs 600 iterations, and `lr` for a neck of 64 channels.
_base_ = '../default_runtime.py'
schedule = dict(
    batch_size=2,
    increment=dict(
        iters=600,
        lr=1e-3,
        warmup=dict(start_factor=0.03),
        decay='cosine',
        optim_wrapper=dict(
            optimizer=dict(type='AdamW', weight_decay=0.05),
            paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.25)), norm_decay_mult=0),
            clip_grad=dict(max_norm=10),
        ),
    ),
)
# An annotation tool's export is seldom balanced, and its images without annotations are negative examples.
train_dataloader = dict(batch_size=2, num_workers=0, oversample_thr=0.5, negative_ratio=0.1)
val_dataloader = dict(batch_size=1, num_workers=0)
# The pipelines start as the checkpoint's, so any other scale in them is the user's choice.
keep_checkpoint_scale = False
