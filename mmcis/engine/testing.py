"""Evaluates one checkpoint, of mmcis or of mmdet."""

import os
import time
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.utils.dl_utils import set_multi_processing

from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.checkpoints.overrides import apply_model_overrides
from mmcis.config.validation import check_config
from mmcis.datasets.bit_depth import get_bit_depth, set_bit_depth
from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.engine.evaluator import StepEvaluator, create_results, validates_on_new_data
from mmcis.engine.hooks.report import ReportHook
from mmcis.engine.pipelines import apply_checkpoint_scale
from mmcis.engine.reporting import list_report_files, write_report
from mmcis.engine.work_dir import RESULTS_NAME, WorkDir
from mmcis.evaluation.tables import format_class_table, format_results_table
from mmcis.registry import HOOKS
from mmcis.utils.config_tree import merge_trees
from mmcis.utils.device import select_device
from mmcis.utils.dist import init_distributed, run_on_rank_zero
from mmcis.utils.errors import InputError, wrap_build_errors
from mmcis.visualization.report import REPORT_FILE


def build_evaluator(cfg: Config, checkpoint: StepCheckpoint) -> StepEvaluator:
    """Build an evaluator for `checkpoint` on `val_dataloader`, with the overrides in `test_dataloader`."""
    check_config(cfg)
    # As in training. Under `forkserver`, each worker would import torch and copy the annotations.
    set_multi_processing(**(cfg.get('env_cfg') or {}).get('mp_cfg', {}))
    cfg = apply_checkpoint_scale(cfg, checkpoint)
    loader_cfg = merge_trees(cfg.val_dataloader, cfg.get('test_dataloader') or {})
    pipeline = loader_cfg['dataset']['pipeline']
    bit_depth = get_bit_depth(pipeline) or get_bit_depth(checkpoint.test_pipeline)
    loader_cfg['dataset']['pipeline'] = set_bit_depth(pipeline, bit_depth)
    annotations, classes = read_annotations(loader_cfg['dataset']), checkpoint.scenario.classes
    check_data(None, annotations, classes)
    if not set(annotations.classes) & set(classes):
        raise InputError(f'{annotations.source} labels none of the classes of {checkpoint.origin}.')
    return StepEvaluator(annotations, loader_cfg)


def evaluate_checkpoint(
    cfg: Config, checkpoint_path: str | os.PathLike, mmdet_config: str | os.PathLike | None = None
) -> dict[str, Any]:
    """Evaluate a checkpoint, and write `results.json` and `report.html` into the config's work directory."""
    check_config(cfg)
    init_distributed(cfg)
    work_directory = WorkDir(cfg.work_dir)
    if run_on_rank_zero(work_directory.read_identity):
        raise InputError(f"{work_directory.path} holds a training run's results. Choose another --work-dir.")
    checkpoint = apply_model_overrides(read_source(checkpoint_path, mmdet_config), cfg)
    report_hook = _build_report_hook(cfg)
    report_files = list_report_files([checkpoint.step]) if report_hook else []
    run_on_rank_zero(work_directory.output.check_writable, [RESULTS_NAME, *report_files])
    detector, evaluator = checkpoint.build(select_device(cfg.get('device'))), build_evaluator(cfg, checkpoint)
    scenario = checkpoint.scenario
    results = create_results(cfg, planned_steps=len(scenario))
    with work_directory.release_on_exit():
        run_on_rank_zero(work_directory.output.lock)
        old_classes = scenario.get_prefix(checkpoint.step - 1).classes if validates_on_new_data(cfg) else ()
        label_map = detector.label_map
        updated_classes = [
            name
            for name in label_map.updated_classes
            if name in label_map.predictors[-1] and name not in scenario.steps[-1]
        ]
        record = evaluator.evaluate(
            detector,
            score_thrs=checkpoint.score_thrs,
            partial_classes=old_classes,
            updated_classes=updated_classes,
        )
        results['steps'].append(record)
        run_on_rank_zero(_save_results, work_directory, results)
        if report_hook:

            def save_report() -> None:
                output = work_directory.output
                write_report(
                    output, results, evaluator, detector, scenario=scenario, num_images=report_hook.images
                )
                print_log(f'The report is {work_directory.path / REPORT_FILE}')

            run_on_rank_zero(save_report)
    return results


def _build_report_hook(cfg: Config) -> ReportHook | None:
    """Build the hook for its options alone: there is no runner to call it."""
    hook_cfg = (cfg.get('default_hooks') or {}).get('report')
    with wrap_build_errors('`default_hooks.report`'):
        return (
            HOOKS.build({key: value for key, value in hook_cfg.items() if key != 'priority'})
            if hook_cfg
            else None
        )


def _save_results(work_directory: WorkDir, results: dict[str, Any]) -> None:
    path = work_directory.results_path
    if work_directory.output.is_owned(RESULTS_NAME):
        backup_name = f'results_{time.time_ns()}.json'
        with work_directory.output.open(backup_name) as file:
            file.write(path.read_bytes())
        print_log(f'The earlier results.json is now {path.with_name(backup_name)}')
    work_directory.write_results(results)
    tables = format_results_table(results['steps']), format_class_table(results['steps'][-1])
    print_log('\n\n'.join([*tables, f'Written to {path}']))
