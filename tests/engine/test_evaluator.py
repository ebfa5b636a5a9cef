from fixtures import stock

from mmcis.checkpoints import load_detector
from mmcis.engine.evaluator import StepEvaluator
from mmcis.evaluation.results import read_results, write_results
from mmcis.evaluation.tables import format_results_table
from mmcis.structures.annotations import Annotations
from mmcis.visualization.report import render_run_report


def test_run_without_validation_images_has_a_record_a_table_and_a_report(tmp_path):
    record = StepEvaluator(Annotations([], ()), {}).evaluate(load_detector(stock.FORMAT_1 / 'mask_rcnn.pth'))
    write_results(tmp_path / 'results.json', {'steps': [record]})
    results = read_results(tmp_path / 'results.json')
    assert {*record['per_class'].values(), *record['intervals']['segm_mAP'].values()} == {None}
    assert record['num_instances']['segm_mAP']['all'] == 0 and record['parameters'] > 0
    for text in (format_results_table(results['steps']), render_run_report(tmp_path, results)):
        assert 'no validation instances' in text and 'not evaluated' in text
