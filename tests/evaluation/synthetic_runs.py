"""Runs with synthetic metrics, and a parser of the pages rendered from them."""

import json
from html.parser import HTMLParser

import numpy as np

from mmcis.evaluation.class_metrics import AP_KEYS, ClassAP, ClassMetrics
from mmcis.evaluation.results import build_step_record, write_results
from mmcis.structures.scenario import Scenario


def build_metrics(class_aps):
    """Each class has 7 instances, and the interval from half of its AP to its AP."""
    return ClassMetrics(
        {
            name: None if ap is None else ClassAP(ap, 7, np.array([[ap / 2], [ap]]))
            for name, ap in class_aps.items()
        }
    )


def write_run(
    directory, step_aps, *, first_step=0, parameters=2_000_000, last=None, settings=None, **results
):
    """Write a results.json from each step's {class: AP}. A step learns the classes that it adds."""
    steps, records = [], []
    for segm in step_aps:
        known_classes = set(Scenario.from_steps(steps).classes)
        steps.append([name for name in segm if name not in known_classes])
        record = build_step_record(
            Scenario.from_steps(steps), dict.fromkeys(AP_KEYS, build_metrics(segm)), records
        )
        records.append(record | dict(parameters=parameters, train_seconds=60, inference_seconds=0.05))
    records[-1] |= last or {}
    results = dict(name='run', seed=0, device='a CPU', planned_steps=len(step_aps)) | results
    results['steps'] = records[first_step:]
    write_results(directory / 'results.json', results)
    if settings:
        (directory / 'run.json').write_text(json.dumps(settings))
    return results


class Page(HTMLParser):
    """A page's tag names, attributes and texts, and the texts of each table row."""

    def __init__(self):
        super().__init__()
        self.tags, self.attributes, self.texts, self.rows = [], [], [], []

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag == 'tr':
            self._row_start = len(self.texts)

    def handle_endtag(self, tag):
        if tag == 'tr':
            self.rows.append(self.texts[self._row_start :])

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())


def parse_page(html):
    page = Page()
    page.feed(html)
    return page
