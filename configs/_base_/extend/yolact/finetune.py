_base_ = ['../common.py', '../../methods/finetune.py']
schedule = dict(increment=dict(iters=1000, lr=5e-4, warmup=dict(start_factor=0.01)))
