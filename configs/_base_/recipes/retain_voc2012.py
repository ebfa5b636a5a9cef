_base_ = ['./mask-rcnn_voc2012.py', '../methods/retain.py', '../schedules/adapter.py']
schedule = dict(increment=dict(_base_.pop('adapter_phase'), _delete_=True))
