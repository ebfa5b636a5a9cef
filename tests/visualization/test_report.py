import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from evaluation.synthetic_runs import parse_page, write_run
from PIL import Image

from mmcis.engine.hooks.report import ReportHook
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.structures.scenario import Scenario
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import OutputDirectory
from mmcis.utils.palette import get_class_color
from mmcis.visualization.charts import BOTTOM, TOP, Series, build_line_chart
from mmcis.visualization.drawing import OPACITY
from mmcis.visualization.report import render_run_report
from mmcis.visualization.samples import select_images

MARKUP = '</bdi><img src=x onerror="alert(1)">{{ 7*7 }}'
RED = (200, 0, 0)


def build_annotations(*names_by_image, path=''):
    square = [[8, 8, 40, 8, 40, 40, 8, 40]]
    images = [
        ImageRecord(index, str(path), 48, 64, [Instance(name, square, (48, 64)) for name in names])
        for index, names in enumerate(names_by_image)
    ]
    return Annotations(images, ())


def read_page(directory):
    return parse_page((directory / 'report.html').read_text('utf-8'))


def test_selected_images_cover_every_step():
    annotations = build_annotations('', 'ab', 'ab', 'z', 'a' * 30 + 'c', 'ac', 'abd', 'd')
    scenario = Scenario.from_steps(['ab', 'c', 'd'])
    assert sorted(select_images(annotations, scenario, 2)) == [5, 6]
    assert sorted(select_images(annotations, scenario, 20)) == list(range(8))


def test_a_charts_points_lie_at_their_values():
    chart = build_line_chart('', [3, 4, 5], [Series('a', RED, [0.5, None, 0]), Series('b', RED, [None] * 3)])
    ((_, points),) = chart['lines']
    assert [point[:2] for point in points] == [
        (chart['x_ticks'][0][0], TOP),
        (chart['x_ticks'][2][0], BOTTOM),
    ]
    assert chart['y_ticks'][-1] == (TOP, 50)


def test_the_page_shows_each_class_over_the_steps(tmp_path):
    step_aps = [dict(a=0.6, b=None), dict(a=0.45, b=None, c=0.3)]
    variant = dict(
        segm_mAP=dict(base=0.5, intermediate=None, new=0.2, all=0.35), per_class=dict(a=0.5, b=None, c=0.2)
    )
    last = dict(agreement=dict(a=0.9, b=0.8), variants={'averaged': variant})
    rows = parse_page(render_run_report(tmp_path, write_run(tmp_path, step_aps, last=last))).rows
    assert ['class', 'step 0', 'step 1', 'averaged', 'forgetting', 'agreement'] in rows
    assert ['a', '60.0', '30.0-60.0, n=7', '45.0', '22.5-45.0, n=7', '50.0', '15.0', '90.0'] in rows
    assert ['b', *['not evaluated'] * 3, '-', '80.0'] in rows
    assert ['1, averaged', '3', '50.0', '-', '20.0', '35.0', '-', '-'] in rows


def test_a_run_without_validation_instances_has_a_page(tmp_path):
    results = write_run(tmp_path, [dict(a=1), dict(a=None, b=None)], first_step=1)
    page = parse_page(render_run_report(tmp_path, results))
    assert any('no validation instances' in text for text in page.texts)
    assert ['1', '2', 'not evaluated', '-', 'not evaluated', 'not evaluated', '-'] in page.rows


def test_the_hook_keeps_earlier_steps_samples_and_names_as_text(tmp_path):
    Image.new('RGB', (64, 48), RED).save(tmp_path / 'photo.png')
    step_aps = [{MARKUP: 0.5}, {MARKUP: 0.4, '车轮': 0.3}]
    mask = np.zeros((1, 48, 64), bool)
    mask[:, 8:40, 8:40] = True
    for step in range(2):
        detections = dict(
            masks=mask, bboxes=np.array([[8, 8, 40, 40]]), labels=np.array([step]), scores=np.ones(1)
        )
        # A new hook and runner for each step, as after a resume.
        runner = SimpleNamespace(
            work_directory=SimpleNamespace(output=OutputDirectory(tmp_path)),
            step=step,
            plan=SimpleNamespace(source=None, first_step=0, train=build_annotations()),
            records=[],
            scenario=Scenario.from_steps([[MARKUP], ['车轮']]),
            detector=None,
            evaluator=SimpleNamespace(
                annotations=build_annotations([], ['车轮'], path=tmp_path / 'photo.png'),
                loader_cfg=dict(dataset=dict(pipeline=[])),
                predict=lambda _, indices, detections=detections: (
                    SimpleNamespace(img_id=i, pred_instances=detections) for i in indices
                ),
            ),
            results=write_run(tmp_path, step_aps[: step + 1], name=MARKUP),
        )
        with runner.work_directory.output:
            ReportHook(images=1).after_step(runner)
    page = read_page(tmp_path)
    assert ['photo.png (#2)', '车轮', MARKUP, '车轮'] in page.rows
    assert not any(name.startswith('on') for name, _ in page.attributes)
    sources = [value for name, value in page.attributes if name in ('src', 'href')]
    for source, label in zip(sources, (1, 0, 1), strict=True):
        drawing = np.asarray(
            Image.open(io.BytesIO(base64.b64decode(source.removeprefix('data:image/webp;base64,'))))
        )
        assert drawing[24, 56] == pytest.approx(RED, abs=12)
        tinted = (1 - OPACITY) * np.array(RED) + OPACITY * np.array(get_class_color(label))
        assert drawing[24, 24] == pytest.approx(tinted, abs=12)


@pytest.mark.parametrize('name', ['report.html', 'samples/annotations.json', 'samples/step_2.json'])
def test_the_hook_reports_a_user_file_before_training(tmp_path, name):
    (tmp_path / 'samples').mkdir()
    (tmp_path / name).write_text('{}')
    runner = SimpleNamespace(
        work_directory=SimpleNamespace(output=OutputDirectory(tmp_path)), pending_steps=[1, 2]
    )
    with pytest.raises(InputError, match=f'{name} was not written by mmcis'):
        ReportHook().check_compatibility(runner)
