# Pascal VOC with SBD's masks (Hariharan et al. 2011), 20 classes: `mim run mmcis download voc`.
# Both `data_root`s may name a VOC2012 directory instead.
train_dataloader = dict(
    batch_size=4,
    num_workers=4,
    dataset=dict(
        type='VOCDataset',
        data_root='data/benchmark_RELEASE/dataset',
        ann_file='train.txt',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='Resize', scale=(1333, 800), keep_ratio=True),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    dataset=dict(
        type='VOCDataset',
        data_root='data/benchmark_RELEASE/dataset',
        ann_file='val.txt',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(1333, 800), keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
