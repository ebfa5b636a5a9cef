"""A Y-KD scenario as one would script it over stock mmdet: a Runner, a CocoDataset and a CocoMetric per step.

Only the config's values come from mmcis. Usage: scenario.py CONFIG WORK_DIR DATA_ROOT MAX_ITERS
"""

import copy
import json
import sys
from pathlib import Path

import torch
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmcis.config import load_config
from mmcis.config.schedule import plan_phase
from mmcis.engine.initial_weights import initialize_weights
from mmcis.structures.scenario import parse_scenario


def grow_model(previous, model_cfg, sizes):
    from mask_rcnn import PlainYKD, build_stock_mask_rcnn

    student = build_stock_mask_rcnn(model_cfg, sum(sizes))
    if previous is None:
        initialize_weights(student)
        return PlainYKD(student, sizes)
    weights = student.state_dict()
    for name, old in previous.student.state_dict().items():
        if 'fc_cls' in name:
            weights[name].normal_(std=0.01)
            weights[name][: len(old) - 1], weights[name][-1] = old[:-1], old[-1]
        elif old.ndim:
            weights[name].normal_(std=0.001)[: len(old)] = old
    teacher = copy.deepcopy(previous.student)
    del teacher.backbone, teacher.neck, previous.student.rpn_head, previous.student.roi_head
    return PlainYKD(student, sizes, [*previous.branches, previous.student], teacher)


def shift_labels(offset):
    def shift(results):
        results['gt_bboxes_labels'] += offset
        return results

    return shift


def main(config, work_dir, data_root, max_iters):
    init_default_scope('mmdet')
    cfg, model, results = load_config(config), None, []
    categories = json.loads(Path(data_root, 'train.json').read_text())['categories']
    scenario = parse_scenario(cfg.scenario, [category['name'] for category in categories])
    for step, names in enumerate(scenario.steps):
        learned = scenario.get_prefix(step)
        model = grow_model(model, cfg.model, [len(classes) for classes in learned.steps])
        batch, name = cfg.train_dataloader.batch_size, 'increment' if step else 'base'
        phase = plan_phase(
            cfg.schedule, name, step=step, num_classes=len(names), batch_size=batch, max_iters=int(max_iters)
        )
        train = dict(
            cfg.train_dataloader.dataset.to_dict(), data_root=data_root, metainfo=dict(classes=names)
        )
        train['filter_cfg'] = dict(filter_empty_gt=True)
        train['pipeline'].insert(-1, shift_labels(scenario.get_first_label(step)))
        val = dict(
            cfg.val_dataloader.dataset,
            data_root=data_root,
            metainfo=dict(classes=learned.classes),
            test_mode=True,
        )
        runner = Runner(
            model,
            work_dir=f'{work_dir}/step_{step}',
            train_dataloader=dict(batch_size=batch, dataset=train, sampler=dict(type='InfiniteSampler')),
            val_dataloader=dict(
                batch_size=1, dataset=val, sampler=dict(type='DefaultSampler', shuffle=False)
            ),
            train_cfg=dict(by_epoch=False, max_iters=phase.iters, val_interval=phase.iters),
            val_cfg={},
            val_evaluator=dict(
                type='CocoMetric', ann_file=f'{data_root}/val.json', metric=['bbox', 'segm'], classwise=True
            ),
            optim_wrapper=phase.optim_wrapper,
            param_scheduler=phase.param_scheduler,
            default_hooks=dict(
                checkpoint=None, logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False)
            ),
            log_processor=dict(by_epoch=False),
            default_scope='mmdet',
            randomness=dict(seed=0),
        )
        runner.train()
        torch.save(model.state_dict(), f'{work_dir}/step_{step}.pth')
        results.append(runner.message_hub.get_scalar('val/coco/segm_mAP').current())
    Path(work_dir, 'results.json').write_text(json.dumps(results))


if __name__ == '__main__':
    main(*sys.argv[1:])
