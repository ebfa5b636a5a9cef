_base_ = ['./mask-rcnn_carparts.py', '../methods/retain.py']
# The backbone gets no gradient, so 2.5 times the other methods' iterations take about their time.
schedule = dict(increment=dict(iters=[(1, 1000), (2, 1500), (6, 1500), (18, 4500)], lr=2e-3))
