_base_ = ['../common.py', '../../methods/retain.py']
# The backbone gets no gradient, so 2.5 times the other methods' iterations take about the same time.
schedule = dict(increment=dict(iters=1500, lr=2e-3))
