import base64
import io

import numpy as np
import pytest
from evaluation.synthetic_detections import build_annotations, draw_rectangle, evaluate_detections
from evaluation.synthetic_runs import build_metrics, parse_page
from PIL import Image

from mmcis.evaluation.results import add_agreement
from mmcis.structures.annotations import ImageRecord, Instance
from mmcis.structures.rle import encode_mask
from mmcis.visualization.error_context import DETECTION_COLOR, LABEL_COLOR, ErrorGallery
from mmcis.visualization.error_gallery import OPACITY, draw_error
from mmcis.visualization.report import render_run_report

MARKUP = '</bdi><img src=x onerror="alert(1)">'
LEFT, RIGHT = draw_rectangle(0, 0, 4, 4), draw_rectangle(6, 0, 5, 5)


def render_extension(directory, steps, agreement=None, **options):
    """Of the four instances of MARKUP, one is found and two are detected as `old`."""
    annotations = build_annotations([[(MARKUP, LEFT, False)]] * 4)
    annotations.categories = (MARKUP,)
    annotations.images[1].file_name = MARKUP
    detections = [[(2, LEFT, 0.9), (0, RIGHT, 0.9)], [(0, LEFT, 0.9)], [(0, LEFT, 0.9)], []]
    before = evaluate_detections(annotations, [[]] * 4, steps[:1])
    record = evaluate_detections(annotations, detections, steps, **options)
    if agreement:
        add_agreement(record, build_metrics(agreement), list(agreement))
    gallery = ErrorGallery([(example, '') for example in record['worst_misses']])
    results = dict(steps=[before, record])
    page = parse_page(render_run_report(directory, results, gallery=gallery, source_step=0))
    assert not any(name.startswith('on') for name, _ in page.attributes)
    return page, ' '.join(' '.join(page.texts).split())


def test_extension_page_answers_its_three_questions(tmp_path):
    page, text = render_extension(tmp_path, [['old', 'absent'], [MARKUP]], dict(old=0.9, absent=None))
    # A recall of 1/4 reaches 26 of the 101 recall thresholds.
    assert 'Are the new classes good? 25.7 mask AP' in text
    assert 'Found 1 of 4 validation instances (recall 25.0). False detections: 0 (precision 100.0).' in text
    assert 'Are the old classes safe? 90.0 agreement' in text and 'Not compared: 1 of 2 classes' in text
    assert f'What should I label next? {MARKUP} Label more images like the misses 3 of 4' in text
    assert 'Label examples that tell it from old. 2 of 4' in text and f'{MARKUP} detected as old' in text
    assert [MARKUP, '2', '1', '1'] in page.rows and ['false', '-'] in page.rows
    assert 'svg' not in page.tags and 'not evaluated' not in text.partition("Each step's metrics")[0]


def test_update_page_has_the_updated_class_as_its_subject(tmp_path):
    _, text = render_extension(tmp_path, [['old', 'absent', MARKUP], []], updated_classes=[MARKUP])
    assert f'Updated {MARKUP}' in text and 'Are the updated classes good? 25.7 mask AP' in text
    assert 'mask AP 0.0 before the update, and 25.7 after' in text
    assert 'Are the old classes safe? Unknown' in text


def test_page_of_many_classes_has_a_small_matrix(tmp_path):
    classes = [f'class {index}' for index in range(200)]
    annotations = build_annotations([[(name, LEFT, False) for name in classes]])
    annotations.categories = tuple(classes)
    record = evaluate_detections(annotations, [[(199, LEFT, 0.9)]], [classes])
    page = parse_page(render_run_report(tmp_path, dict(steps=[record])))
    assert ['other classes', '1', '175'] in page.rows
    assert sum(text == 'Label more validation images.' for text in page.texts) == 6


def test_error_is_drawn_in_a_crop_around_its_label_and_detection():
    label, detection = np.zeros((2, 400, 600), bool)
    label[100:200, 300:350], detection[100:200, 350:400] = True, True
    image = ImageRecord(0, '', 400, 600, [Instance('a', encode_mask(label), label.shape)])
    example = dict(instance_index=0, mask=encode_mask(detection))
    encoded = draw_error(np.zeros((400, 600, 3), np.uint8), image, example)
    crop = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
    assert crop.shape == (160, 160, 3)
    for x, color in ((10, (0, 0, 0)), (55, LABEL_COLOR), (105, DETECTION_COLOR)):
        assert crop[80, x] == pytest.approx(OPACITY * np.array(color), abs=8)
