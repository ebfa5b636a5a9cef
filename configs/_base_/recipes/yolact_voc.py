_base_ = [
    '../datasets/yolact_voc.py',
    '../models/yolact_r50.py',
    '../schedules/yolact_voc.py',
    '../default_runtime.py',
]
