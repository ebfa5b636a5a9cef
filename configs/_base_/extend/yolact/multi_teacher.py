_base_ = ['../common.py', '../../methods/multi_teacher_small.py']
_phase = dict(_base_.schedule.increment, warmup=dict(start_factor=0.01))
schedule = dict(expert=dict(_phase, iters=800, lr=1e-3), increment=dict(_phase, iters=1000, lr=5e-4))
del _phase
