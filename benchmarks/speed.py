"""Time mmcis against the same methods composed plainly from stock mmdet, on a GPU if there is one."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
C4, FPN = 'ykd/ykd_voc_10-2.py', 'ykd/ykd_carparts_12-6.py'
YOLACT, RETAIN = 'multi_teacher/multi_teacher_carparts_12-6.py', 'retain/retain_carparts_12-6.py'
RETAIN_R50, DINOV2 = 'retain/retain_voc_15-5.py', 'hf://timm/vit_small_patch14_dinov2.lvd142m'
MAIN_CASES = [
    *('train_ykd_c4', 'train_ykd_fpn', 'train_multi_teacher'),
    *('predict_ykd_c4', 'predict_ykd_fpn', 'score_coco', 'scenario'),
]
#: Against the fp32 baseline, and mmcis at a later step against mmcis at an earlier one.
OTHER_CASES = [
    *('train_ykd_fpn_amp', 'train_multi_teacher_amp', 'train_retain_against_ykd'),
    *('train_ykd_step_5', 'train_multi_teacher_step_5', 'train_retain_step_5'),
    *('predict_ykd_step_5', 'predict_retain_step_5'),
    *('predict_retain_r50_step_5', 'predict_retain_r50_step_5_no_encoder', 'extend_vs_joint', 'extend_r50'),
]


def time_scenario(data, work_dir):
    from timing import measure_command, summarize

    config, iters = ROOT / 'configs/ykd/ykd_carparts_12-2.py', 200
    options = [f'{part}_dataloader.dataset.data_root={data}' for part in ('train', 'val')]
    train_args = [
        ROOT / 'tools/train.py',
        config,
        '--work-dir',
        f'{work_dir}/mmcis',
        '--cfg-options',
        *options,
    ]
    commands = (
        [sys.executable, ROOT / 'benchmarks/plain/scenario.py', config, f'{work_dir}/plain', data, iters],
        [sys.executable, *train_args, f'scenario.max_iters={iters}'],
    )
    return summarize([[measure_command(command) for command in commands]])


def build_cases(data, work_dir):
    import mmcis  # noqa: F401, I001  (before mmdet)
    import torch
    from extension import time_extension_against_joint, time_stock_extension
    from workloads import (
        Workload,
        time_prediction,
        time_prediction_growth,
        time_training,
        time_training_growth,
    )
    from coco_evaluation import evaluate_coco

    def make_small_workload(config, num_increments=1, classes_per_step=6):
        return Workload(config, data, num_increments=num_increments, classes_per_step=classes_per_step)

    def make_c4_workload(num_increments):
        # The shipped batch of four 800 px images takes a CPU minutes.
        shape = dict(size=(1067, 800)) if torch.cuda.is_available() else dict(size=(800, 600), batch=1)
        return Workload(C4, data, num_increments=num_increments, classes_per_step=2, **shape)

    def compare_steps(growth, config, first):
        return lambda: growth(
            make_small_workload(config, first, 2), make_small_workload(config, 5, 2), num_rounds=20
        )

    def compare_r50_steps(encoder):
        # The scale that is fitted to images of 640 pixels, such as COCO's.
        options = {'method.growth.encoder': encoder, 'method.growth.scale': 0.5}
        shared = dict(classes_per_step=2, size=(1333, 800), options=options)
        workloads = [Workload(RETAIN_R50, data, num_increments=count, **shared) for count in (0, 5)]
        return time_prediction_growth(*workloads, num_rounds=5)

    return {
        'train_ykd_c4': lambda: time_training(make_c4_workload(1), num_rounds=2, num_warmup=1),
        'train_ykd_fpn': lambda: time_training(make_small_workload(FPN), num_rounds=24, num_warmup=8),
        'train_multi_teacher': lambda: time_training(
            make_small_workload(YOLACT), num_rounds=24, num_warmup=8
        ),
        'predict_ykd_c4': lambda: time_prediction(make_c4_workload(5), num_rounds=1, num_warmup=0),
        'predict_ykd_fpn': lambda: time_prediction(
            make_small_workload(FPN, 5, 2), num_rounds=24, num_warmup=8
        ),
        'score_coco': lambda: evaluate_coco(work_dir),
        'scenario': lambda: time_scenario(data, work_dir),
        'train_ykd_fpn_amp': lambda: time_training(
            make_small_workload(FPN), num_rounds=24, num_warmup=8, amp=True
        ),
        'train_multi_teacher_amp': lambda: time_training(
            make_small_workload(YOLACT), num_rounds=24, num_warmup=8, amp=True
        ),
        'train_retain_against_ykd': lambda: time_training_growth(
            make_small_workload(FPN), make_small_workload(RETAIN), num_rounds=20
        ),
        'train_ykd_step_5': compare_steps(time_training_growth, FPN, first=1),
        'train_multi_teacher_step_5': compare_steps(time_training_growth, YOLACT, first=1),
        'train_retain_step_5': compare_steps(time_training_growth, RETAIN, first=1),
        'predict_ykd_step_5': compare_steps(time_prediction_growth, FPN, first=0),
        'predict_retain_step_5': compare_steps(time_prediction_growth, RETAIN, first=0),
        'predict_retain_r50_step_5': lambda: compare_r50_steps(DINOV2),
        'predict_retain_r50_step_5_no_encoder': lambda: compare_r50_steps(None),
        'extend_vs_joint': lambda: time_extension_against_joint(data, work_dir),
        'extend_r50': lambda: time_stock_extension(data, work_dir),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', type=Path, help='where to write the measurements')
    parser.add_argument(
        '--cases',
        nargs='+',
        choices=MAIN_CASES + OTHER_CASES,
        default=MAIN_CASES,
        metavar='NAME',
        help=f'by default {", ".join(MAIN_CASES)}; also {", ".join(OTHER_CASES)}',
    )
    default_data = Path(os.environ.get('MMCIS_TEST_DATA', 'data'), 'carparts')
    parser.add_argument(
        '--data', type=Path, default=default_data, help=f'car parts (default: {default_data})'
    )
    args = parser.parse_args()
    if not (args.data / 'val.json').is_file():
        parser.error(f'{args.data} does not hold car parts. Run `mim run mmcis download carparts`.')

    rows = []
    with tempfile.TemporaryDirectory() as work_dir:
        available = build_cases(args.data.resolve(), work_dir)
        for name in args.cases:
            row = {'name': name, **available[name]()}
            rows.append(row)
            ratio = row['baseline_s'] / row['mmcis_s']
            print(f'{name:28} {row["baseline_s"]:9.4f} s {row["mmcis_s"]:9.4f} s {ratio:6.2f}x', flush=True)
            if args.json:
                args.json.write_text(json.dumps(rows, indent=1) + '\n')


if __name__ == '__main__':
    main()
