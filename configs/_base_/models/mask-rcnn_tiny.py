# A quarter-width ResNet-18 that learns `shapes` from scratch, with nothing to download.
_base_ = './mask-rcnn_r18-fpn.py'
model = dict(
    backbone=dict(
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=-1,
        norm_cfg=dict(_delete_=True, type='GN', num_groups=4),
        init_cfg=None,
    ),
    neck=dict(in_channels=[32, 64], out_channels=32, num_outs=2),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[3], strides=[8, 16])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, featmap_strides=[8, 16]),
        bbox_head=dict(in_channels=32, fc_out_channels=128),
        mask_head=dict(in_channels=32, conv_out_channels=32),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=64)),
        rpn_proposal=dict(nms_pre=100, max_per_img=64),
        rcnn=dict(sampler=dict(num=48)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=40)),
)
