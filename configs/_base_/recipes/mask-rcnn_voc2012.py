_base_ = [
    '../datasets/voc2012.py',
    '../models/mask-rcnn_r18-fpn.py',
    '../schedules/cpu.py',
    '../default_runtime.py',
]
# Untuned, and far from converged. A fourth level serves the objects that fill the image.
model = dict(
    neck=dict(num_outs=4),
    rpn_head=dict(anchor_generator=dict(scales=[2.5, 4], strides=[8, 16, 32, 64])),
    roi_head=dict(bbox_roi_extractor=dict(finest_scale=40)),
)
train_dataloader = dict(oversample_thr=0.1)
schedule = dict(
    base=dict(
        iters=2600,
        lr=7e-4,
        optim_wrapper=dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))),
    ),
    increment=dict(iters=[(1, 160), (5, 600)], lr=3e-4),
)
