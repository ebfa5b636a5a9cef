# The same from caffe-style ImageNet weights, as the Y-KD authors' code starts.
_base_ = './mask-rcnn_r50-c4.py'
model = dict(
    data_preprocessor=dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], bgr_to_rgb=False),
    backbone=dict(style='caffe', init_cfg=dict(checkpoint='open-mmlab://detectron2/resnet50_caffe')),
    roi_head=dict(
        shared_head=dict(style='caffe', init_cfg=dict(checkpoint='open-mmlab://detectron2/resnet50_caffe'))
    ),
)
