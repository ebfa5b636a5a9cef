method = dict(growth=dict(type='AdapterGrowthHook', encoder='hf://timm/vit_small_patch14_dinov2.lvd142m'))
