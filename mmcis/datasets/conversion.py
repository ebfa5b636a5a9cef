"""Converts any readable annotations to COCO JSON, and summarizes them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from mmcis.datasets.checks import check_data
from mmcis.datasets.dataset_cfgs import build_dataset_cfg
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.orientation import rotate_to_upright
from mmcis.datasets.writers.coco import format_coco
from mmcis.structures.annotations import Annotations
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import OutputDirectory


def convert_to_coco(
    ann_file: Path,
    image_directory: Path | None,
    output_path: Path,
    *,
    include: Sequence[Sequence[str]] | None = None,
    split: str | None = None,
    crowds: str = 'auto',
    classes: Sequence[str] | None = None,
    max_images: int | None = None,
) -> Annotations:
    """Write `output_path`, with sizes and masks in the upright images, and return its content."""
    if output_path.name in ('', '..') or output_path.is_dir():
        raise InputError(f'--out={output_path} is a directory. Name the JSON file to write.')
    if max_images is not None and max_images < 1:
        raise InputError(f'--max-images must be at least 1, not {max_images}.')
    dataset_cfg = build_dataset_cfg(ann_file, image_directory, include, crowds)
    inputs = [ann_file, *(Path(paths[0]) for paths in include or ())]
    output = OutputDirectory(output_path.parent, option='--out', inputs=inputs)
    output.check_writable([output_path.name])
    annotations = read_annotations({**dataset_cfg, 'split': split})
    if classes:
        annotations = _select_classes(annotations, classes)
    annotations = replace(annotations, images=annotations.images[:max_images])
    check_data(annotations, None)
    annotations = replace(annotations, images=list(map(rotate_to_upright, annotations.images)))
    with output:
        output.write_text(output_path.name, format_coco(annotations))
    return annotations


def _select_classes(annotations: Annotations, names: Sequence[str]) -> Annotations:
    """Keep the classes `names`, and the images that have one or have no annotation at all."""
    for name in names:
        if name not in annotations.classes:
            raise InputError(
                f'--classes names {name!r}, but the file has only {", ".join(annotations.classes)}.'
            )
    images = [
        replace(image, instances=[instance for instance in image.instances if instance.name in names])
        for image in annotations.images
        if image.is_negative or not image.get_class_names().isdisjoint(names)
    ]
    return replace(
        annotations, images=images, categories=tuple(name for name in annotations.categories if name in names)
    )


def format_summary(annotations: Annotations) -> str:
    images = annotations.images
    image_counts = Counter(name for image in images for name in image.get_class_names())
    counts = Counter((instance.name, instance.crowd) for image in images for instance in image.instances)
    rows = [
        (name, image_counts[name], counts[name, False], counts[name, True]) for name in annotations.categories
    ]
    num_negatives = sum(image.is_negative for image in images)
    return '\n'.join(
        [
            f'{annotations.source}: {len(images)} images, {num_negatives} of them without annotations',
            f'Image directory: {annotations.image_directory}',
            tabulate(rows, ['class', 'images', 'instances', 'ignored regions'], disable_numparse=[0]),
            *annotations.format_notes(),
        ]
    )
