_base_ = [
    '../datasets/voc.py',
    '../models/mask-rcnn_r50-fpn.py',
    '../schedules/voc.py',
    '../schedules/adapter.py',
    '../methods/retain.py',
    '../default_runtime.py',
]
schedule = dict(increment=dict(_base_.pop('adapter_phase'), _delete_=True))
