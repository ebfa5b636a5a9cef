# `retain` with a StepAdapter: copies of a Mask R-CNN's neck and heads, on a side network.
method = dict(
    growth=dict(type='AdapterGrowthHook', extractor=dict(type='SideNetwork', width=16), min_objectness=0.2)
)
