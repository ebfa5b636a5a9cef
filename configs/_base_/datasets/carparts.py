# Car parts (Pasupa et al. 2021), 18 classes: `mim run mmcis download carparts`.
# No flip, because classes distinguish left from right: a mirrored left door is a right door.
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    # Repeats the images of classes that occur in less than half of a step's images.
    oversample_thr=0.5,
    dataset=dict(
        type='CocoDataset',
        data_root='data/carparts',
        ann_file='train.json',
        data_prefix=dict(img='train/'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='Resize', scale=(320, 320), keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    dataset=dict(
        type='CocoDataset',
        data_root='data/carparts',
        ann_file='val.json',
        data_prefix=dict(img='val/'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(320, 320), keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
