# A YOLACT that trains on a CPU: ResNet-18 with a frozen trunk and frozen BatchNorm, and 64 channels after it.
_base_ = './yolact_r50.py'

model = dict(
    backbone=dict(
        depth=18,
        frozen_stages=1,
        norm_cfg=dict(requires_grad=False),
        norm_eval=True,
        init_cfg=dict(checkpoint='hf://timm/resnet18.tv_in1k'),
    ),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64, add_extra_convs='on_output', num_outs=4),
    bbox_head=dict(
        in_channels=64, feat_channels=64, anchor_generator=dict(strides=[8, 16, 32, 64], center_offset=0.5)
    ),
    mask_head=dict(in_channels=64, proto_channels=(64, 64, 64, None, 64, 32)),
)
