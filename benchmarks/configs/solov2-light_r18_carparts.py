# A stock mmdet config: SOLOv2-light, narrowed for a CPU, on the first 12 classes of car parts.
_base_ = 'mmdet::solov2/solov2-light_r18_fpn_ms-3x_coco.py'

classes = [
    f'{end}_{part}'
    for end in ('back', 'front')
    for part in ('bumper', 'glass', 'left_door', 'left_light', 'right_door', 'right_light')
]
width, num_iters = 64, 640
norm_cfg = dict(type='GN', num_groups=8)
model = dict(
    backbone=dict(frozen_stages=2, init_cfg=dict(checkpoint='hf://timm/resnet18.tv_in1k')),
    neck=dict(out_channels=width, norm_cfg=norm_cfg),
    mask_head=dict(
        num_classes=len(classes),
        in_channels=width,
        feat_channels=width,
        norm_cfg=norm_cfg,
        num_grids=[28, 24, 16, 12, 8],
        scale_ranges=((1, 32), (16, 64), (32, 128), (64, 256), (128, 512)),
        mask_feature_head=dict(feat_channels=32, out_channels=32, norm_cfg=norm_cfg),
    ),
    test_cfg=dict(score_thr=0.05),
)

# No flip, because classes distinguish left from right.
pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
    dict(type='Resize', scale=(320, 320), keep_ratio=True),
    dict(type='PackDetInputs'),
]
dataset = dict(data_root='data/carparts', metainfo=dict(classes=classes), pipeline=pipeline)
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(**dataset, ann_file='train.json', data_prefix=dict(img='train/')),
)
test_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**dataset, ann_file='val.json', data_prefix=dict(img='val/')),
)
test_evaluator = dict(ann_file='data/carparts/val.json')
val_cfg = val_dataloader = val_evaluator = None

train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=num_iters)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type='AdamW', lr=3e-3, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.1))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=40),
    dict(type='CosineAnnealingLR', by_epoch=False, begin=40, end=num_iters),
]
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=num_iters, save_optimizer=False))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
