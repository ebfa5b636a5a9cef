method = dict(growth=dict(type='AdapterGrowthHook', encoder=None))
