# Pascal VOC 2012's own masks, at a size for a CPU, 20 classes: `mim run mmcis download voc2012`.
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(
        type='VOCDataset',
        data_root='data/VOCdevkit/VOC2012',
        ann_file='train.txt',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='Resize', scale=(320, 320), keep_ratio=True),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    dataset=dict(
        type='VOCDataset',
        data_root='data/VOCdevkit/VOC2012',
        ann_file='val.txt',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(320, 320), keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
