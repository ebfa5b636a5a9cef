# Not reproduced: this has not been trained on the full dataset, nor tuned.
_base_ = [
    '../_base_/datasets/coco.py',
    '../_base_/models/mask-rcnn_r50-fpn.py',
    '../_base_/schedules/coco.py',
    '../_base_/schedules/adapter.py',
    '../_base_/methods/retain.py',
    '../_base_/default_runtime.py',
]
scenario = dict(split='40-40')
# Four epochs at a batch size of 16.
schedule = dict(
    increment=dict(_base_.pop('adapter_phase'), _delete_=True, iters=dict(constant=500, per_image=0.25))
)
