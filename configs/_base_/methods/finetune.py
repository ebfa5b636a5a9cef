method = dict(growth=dict(type='HeadGrowthHook'))
