_base_ = [
    '../datasets/vhr10.py',
    '../models/mask-rcnn_r18-fpn.py',
    '../schedules/cpu.py',
    '../default_runtime.py',
]
