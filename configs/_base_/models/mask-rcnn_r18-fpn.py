# A Mask R-CNN that trains on a CPU. A branch is layer2 to layer4 and the FPN.
_base_ = './mask-rcnn.py'
model = dict(
    backbone=dict(depth=18, out_indices=(1, 2, 3), init_cfg=dict(checkpoint='hf://timm/resnet18.tv_in1k')),
    neck=dict(type='FPN', in_channels=[128, 256, 512], out_channels=64, num_outs=3),
    rpn_head=dict(
        in_channels=64, feat_channels=64, anchor_generator=dict(scales=[2, 4], strides=[8, 16, 32])
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=1),
            out_channels=64,
            featmap_strides=[8, 16, 32],
            finest_scale=32,
        ),
        bbox_head=dict(type='Shared2FCBBoxHead', in_channels=64, fc_out_channels=256),
        mask_head=dict(num_convs=2, roi_feat_size=7, in_channels=64, conv_out_channels=64),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=300, max_per_img=150), rcnn=dict(sampler=dict(num=96))),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=100), rcnn=dict(score_thr=0.02)),
)
