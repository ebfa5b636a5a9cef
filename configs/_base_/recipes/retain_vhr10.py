_base_ = ['./mask-rcnn_vhr10.py', '../methods/retain.py', '../schedules/adapter.py']
schedule = dict(increment=dict(_base_.pop('adapter_phase'), _delete_=True))
