method = dict(growth=dict(type='AdapterGrowthHook', extractor=dict(type='BackboneCopy')))
