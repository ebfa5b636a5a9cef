_base_ = [
    '../datasets/voc.py',
    '../models/mask-rcnn_r50-c4.py',
    '../schedules/voc.py',
    '../default_runtime.py',
]
