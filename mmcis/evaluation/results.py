"""The records of `results.json`: building them from per-class metrics, writing and reading them. No torch."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcis.evaluation.class_metrics import AP_KEYS, ClassMetrics, compute_mean
from mmcis.evaluation.error_analysis import ErrorAnalysis, FalseMask
from mmcis.structures.scenario import GROUPS, Scenario
from mmcis.utils.errors import InputError
from mmcis.utils.files import write_text

FORMAT_VERSION = 1
GROUP_METRIC_KEYS = ('segm_mAP', 'segm_mAP_50', 'bbox_mAP', 'forgetting')
COST_KEYS = ('parameters', 'train_seconds', 'inference_seconds')

Record = dict[str, Any]


def compute_forgetting(
    class_aps: Mapping[str, float | None], earlier_records: Sequence[Record]
) -> dict[str, float | None]:
    """Return each class's best earlier AP minus its current AP; None where it lacks either."""
    forgetting = {}
    for name, current_ap in class_aps.items():
        earlier_aps = [ap for record in earlier_records if (ap := record['per_class'].get(name)) is not None]
        forgetting[name] = max(earlier_aps) - current_ap if earlier_aps and current_ap is not None else None
    return forgetting


def build_step_record(
    scenario: Scenario,
    metrics: Mapping[str, ClassMetrics],
    earlier_records: Sequence[Record] = (),
    updated_classes: Sequence[str] = (),
) -> Record:
    """Return the entry of `results.json` for the last step of `scenario`.

    Args:
        scenario: the steps that the model has learned.
        metrics: what `ClassAPMetric.evaluate` returns.
        earlier_records: those of earlier steps give forgetting.
        updated_classes: the known classes that the step learned again. They count as new, too.
    """
    step, groups = len(scenario) - 1, scenario.get_groups()
    record: Record = {'step': step, 'classes': list(scenario.steps[-1])}
    if updated_classes:
        record['updated_classes'] = list(updated_classes)
        groups['new'] = (*groups['new'], *updated_classes)
    for ap_key, (group_key, class_key) in AP_KEYS.items():
        _add_metric(record, group_key, metrics[ap_key], groups)
        _add_metric(record, class_key, metrics[ap_key], {name: [name] for name in scenario.classes})
    forgetting = compute_forgetting(
        record['per_class'], [earlier for earlier in earlier_records if earlier['step'] < step]
    )
    record['forgetting'] = {group: compute_mean(map(forgetting.get, groups[group])) for group in groups}
    return record


def get_subject_classes(record: Record) -> list[str]:
    """Return the classes that a step added or learned again."""
    return [*record['classes'], *record.get('updated_classes', ())]


def sort_by_f1(record: Record, classes: Iterable[str]) -> list[str]:
    """Sort from the lowest F1 on. A class that is only partly labeled has none, and comes last."""
    f1, outcomes = record['f1'], record['outcomes']
    return sorted(classes, key=lambda name: (name in outcomes and f1[name] is None, f1[name] or 0))


def compute_precision_recall(outcomes: Iterable[Mapping[str, Any]]) -> dict[str, float | None]:
    """Return precision, recall and F1 of the instances of some classes together, from their `outcomes`."""
    outcomes = list(outcomes)
    exhaustive = [counts for counts in outcomes if counts['false'] is not None]

    def compute_ratio(selection: Sequence[Mapping[str, Any]], *error_keys: str) -> float | None:
        correct = len(error_keys) * sum(counts['correct'] for counts in selection)
        total = correct + sum(counts[key] for counts in selection for key in error_keys)
        return correct / total if total else None

    return {
        'precision': compute_ratio(exhaustive, 'false'),
        'recall': compute_ratio(outcomes, 'missed'),
        'f1': compute_ratio(exhaustive, 'false', 'missed'),
    }


def add_error_analysis(record: Record, analysis: ErrorAnalysis, false_masks: Sequence[FalseMask]) -> None:
    outcomes = analysis.count_outcomes()
    ratios = {
        name: compute_precision_recall([outcomes[name]] if name in outcomes else [])
        for name in analysis.classes
    }
    for key in ('precision', 'recall', 'f1'):
        record[key] = {name: values[key] for name, values in ratios.items()}
    record['score_thrs'] = analysis.score_thrs
    record['best_f1'] = {name: best._asdict() for name, best in analysis.best_f1.items()}
    record['outcomes'], record['confusions'] = outcomes, analysis.list_confusions()
    record['worst_misses'] = analysis.select_misses()
    record['worst_false_detections'] = analysis.select_false_detections(false_masks)


def add_agreement(record: Record, metrics: ClassMetrics, old_classes: Sequence[str]) -> None:
    _add_metric(record, 'agreement', metrics, {name: [name] for name in old_classes})
    _add_metric(record, 'mean_agreement', metrics, {'all': old_classes})


def _add_metric(record: Record, key: str, metrics: ClassMetrics, groups: Mapping[str, Sequence[str]]) -> None:
    for parent, function in (
        (record, metrics.compute_mean_ap),
        (record.setdefault('num_instances', {}), metrics.count_instances),
        (record.setdefault('intervals', {}), metrics.compute_interval),
    ):
        parent[key] = {group: function(names) for group, names in groups.items()}


def get_scalars(record: Record) -> dict[str, float]:
    """Return a record's metrics under tags such as 'segm_mAP/base', for a visualizer backend."""
    tags = {
        f'{key}/{group}': value for key in GROUP_METRIC_KEYS for group, value in record.get(key, {}).items()
    }
    tags |= {f'per_class/{name}': value for name, value in record['per_class'].items()}
    tags |= {f'cost/{key}': record.get(key) for key in COST_KEYS}
    tags['agreement/all'] = compute_mean(record.get('agreement', {}).values())
    for label, variant in record.get('variants', {}).items():
        tags |= {f'{label}/segm_mAP/{group}': value for group, value in variant['segm_mAP'].items()}
    return {tag: float(value) for tag, value in tags.items() if value is not None}


def write_results(path: str | os.PathLike, results: Mapping[str, Any]) -> None:
    content = {'format_version': FORMAT_VERSION, **results}
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + '\n')


def read_results(path: str | os.PathLike) -> dict[str, Any]:
    try:
        results = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f'Cannot read {path}: {error.strerror}.') from error
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not valid JSON: {error}.') from error
    version = results.get('format_version') if isinstance(results, dict) else None
    if type(version) is not int:
        raise InputError(f'{path} is not a results.json that mmcis wrote: it has no `format_version`.')
    if version > FORMAT_VERSION:
        raise InputError(
            f'{path} has format version {version}, and this mmcis reads up to {FORMAT_VERSION}. Upgrade it.'
        )
    if not isinstance(results.get('steps'), list) or not all(map(_is_record, results['steps'])):
        raise InputError(f'{path} is not a results.json that mmcis wrote: `steps` is not a list of records.')
    return results


def _is_record(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and type(record.get('step')) is int
        and _is_name_list(record.get('classes'))
        and _is_name_list(record.get('updated_classes', []))
        and _is_metric_dict(record.get('per_class'))
        and _is_metric_dict(record.get('segm_mAP'))
        and record['segm_mAP'].keys() >= set(GROUPS)
        and all(_is_metric_dict(record.get(key, {})) for key in (*GROUP_METRIC_KEYS, 'agreement'))
        and _is_metric_dict({key: record.get(key) for key in COST_KEYS})
    )


def _is_name_list(names: Any) -> bool:
    return isinstance(names, list) and all(isinstance(name, str) for name in names)


def _is_metric_dict(metrics: Any) -> bool:
    return isinstance(metrics, dict) and all(
        isinstance(value, int | float | None) for value in metrics.values()
    )
