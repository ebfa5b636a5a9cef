"""Evaluates a range of head-averaging weights, and plots the trade-off (Table 3 of the Y-KD paper)."""

import json
import os
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from mmengine.config import Config

from mmcis.analysis.pairs import load_pair
from mmcis.checkpoints.averaging import average_heads, check_weight
from mmcis.engine.testing import build_evaluator
from mmcis.evaluation.tables import format_ap_table, format_group_aps
from mmcis.structures.scenario import GROUPS
from mmcis.utils.device import select_device
from mmcis.utils.output_directory import OutputDirectory

RECORDS_FILE, PLOT_FILE = 'averaging.json', 'averaging.png'


def sweep_averaging(
    cfg: Config, earlier: str | os.PathLike, later: str | os.PathLike, weights: Sequence[float]
) -> str:
    """Write `averaging.json` and `averaging.png` into the work directory, and return the table."""
    output = OutputDirectory(cfg.work_dir, option='--work-dir')
    output.check_writable([RECORDS_FILE, PLOT_FILE])
    pair = load_pair(earlier, later, cfg)
    evaluator = build_evaluator(cfg, pair[1])
    with output:
        records = [
            {
                'weight': weight,
                **evaluator.evaluate(average_heads(*pair, weight).build(select_device(cfg.get('device')))),
            }
            for weight in sorted(map(check_weight, weights))
        ]
        output.write_text(RECORDS_FILE, json.dumps(records, indent=1))
        with output.open(PLOT_FILE) as file:
            _plot_records(records, pair[0].step).savefig(file, format='png', dpi=150)
    rows = {f'{record["weight"]:g}': format_group_aps(record, record['step']) for record in records}
    return format_ap_table([f'weight of step {pair[0].step}', *GROUPS], rows)


def _plot_records(records: Sequence[dict[str, Any]], earlier_step: int) -> Figure:
    figure = Figure(figsize=(6, 4), layout='constrained')
    axes = figure.subplots()
    for group in GROUPS:
        if records[0]['segm_mAP'][group] is not None:
            aps = [100 * record['segm_mAP'][group] for record in records]
            axes.plot([record['weight'] for record in records], aps, marker='o', label=group)
    axes.set(xlabel=f"weight of step {earlier_step}'s head", ylabel='mask AP (%)')
    axes.grid(alpha=0.3)
    axes.legend(title='classes')
    return figure
