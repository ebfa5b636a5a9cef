default_scope = 'mmcis'
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='ResumeCheckpointHook', interval=500),
    agreement=dict(type='AgreementHook'),
    report=dict(type='ReportHook'),
)
env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)
visualizer = dict(type='Visualizer', vis_backends=[dict(type='LocalVisBackend')])
log_processor = dict(type='ScenarioLogProcessor', window_size=50)
log_level = 'INFO'
randomness = dict(seed=0)
amp = False
resume = False
