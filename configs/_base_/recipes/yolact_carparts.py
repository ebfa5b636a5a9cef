_base_ = [
    '../datasets/yolact_carparts.py',
    '../models/yolact_r18.py',
    '../schedules/yolact_small.py',
    '../default_runtime.py',
]
