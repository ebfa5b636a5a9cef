# The same for every architecture.
_base_ = ['./common.py', '../methods/retain_dinov2.py', '../schedules/adapter.py']
schedule = dict(increment=dict(_base_.pop('adapter_phase'), _delete_=True))
