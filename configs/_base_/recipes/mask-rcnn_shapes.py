_base_ = [
    '../datasets/shapes.py',
    '../models/mask-rcnn_tiny.py',
    '../schedules/shapes.py',
    '../default_runtime.py',
]
