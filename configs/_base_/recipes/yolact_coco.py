_base_ = [
    '../datasets/yolact_coco.py',
    '../models/yolact_r50.py',
    '../schedules/yolact_coco.py',
    '../default_runtime.py',
]
