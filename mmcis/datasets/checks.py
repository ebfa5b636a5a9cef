"""Validates the images, class names and splits before training."""

import logging
import os
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from mmengine.logging import print_log

from mmcis.datasets.download.sources import get_download_hint
from mmcis.datasets.duplicates import find_identical_files
from mmcis.datasets.image_io import ImageReadError, read_header
from mmcis.structures.annotations import Annotations
from mmcis.structures.class_names import find_similar_names, format_spelling_error
from mmcis.utils.errors import InputError, format_list

MAX_EXAMPLES = 5
#: Per dataset. Beyond this, only the header and trailer of a JPEG or PNG are checked.
MAX_VERIFIED_BYTES = 2**30
#: Of the validation images. Large public datasets have a few identical files in both of their splits.
MAX_DUPLICATE_RATIO = 0.002


def check_data(
    train: Annotations | None,
    val: Annotations | None,
    known: Sequence[str] = (),
    *,
    allow_overlap: bool = False,
) -> None:
    """Raise one error that lists every problem with the images and the class names.

    Args:
        known: the classes of the checkpoint that is extended or tested.
        allow_overlap: accept validation images that are also training images.
    """
    splits = [split for split in (train, val) if split is not None]
    problems = [problem for split in splits for problem in _find_image_problems(split)]
    class_lists = [('the checkpoint', known), *((split.source, split.classes) for split in splits)]
    for (source, names), (other_source, other_names) in combinations(class_lists, 2):
        problems += [
            format_spelling_error(f'{name!r} in {source}', f'{other_name!r} in {other_source}')
            for name, other_name in find_similar_names(names, other_names)
        ]
    if train is not None and val is not None and not allow_overlap:
        problems += _find_overlap(train, val)
    if problems:
        raise InputError('\n- '.join(['The data cannot be used:', *dict.fromkeys(problems)]))


def _find_image_problems(annotations: Annotations) -> Iterator[str]:
    missing, unreadable, wrong_size, labeled_unrotated, ambiguous = [], [], [], [], []
    total_bytes = 0
    for image in annotations.images:
        if not os.path.exists(image.path):
            missing.append(image.path)
            continue
        total_bytes += os.path.getsize(image.path)
        try:
            header = read_header(image.path, verify=total_bytes <= MAX_VERIFIED_BYTES)
        except ImageReadError as error:
            unreadable.append(str(error))
            continue
        size = (image.height, image.width)
        if size not in (header.upright, header.stored):
            height, width = header.upright
            wrong_size.append(f'{image.path} is {width} x {height}, not {image.width} x {image.height}')
        elif size != header.upright:
            labeled_unrotated.append(image.path)
        elif header.orientation != 1 and size == header.stored and image.instances:
            ambiguous.append(image.path)

    if missing:
        hint = f' {get_download_hint(Path(missing[0]))}' if len(missing) == len(annotations.images) else ''
        yield _format_problem(annotations, missing, f'are missing.{hint}')
    if unreadable:
        yield _format_problem(annotations, unreadable, 'cannot be read.')
    if wrong_size:
        problem = 'differ from their `width` and `height`, so their masks would be misaligned.'
        yield _format_problem(annotations, wrong_size, problem)
    if labeled_unrotated and ambiguous:
        yield _format_problem(
            annotations,
            ambiguous,
            f'have an EXIF orientation that preserves their size, while {labeled_unrotated[0]} was '
            'labeled with its orientation ignored, so the orientation of their masks is ambiguous. If the '
            'labeling tool ignores EXIF, remove the orientation from all images.',
        )


def _find_overlap(train: Annotations, val: Annotations) -> Iterator[str]:
    if {train.layout, val.layout} == {'sbd', 'voc2012'}:
        # The two distributions have the same ids, but not necessarily the same bytes.
        train_ids = {image.id for image in train.images}
        examples = [image.path for image in val.images if image.id in train_ids]
        hint = 'SBD and VOC 2012 split the same images differently: use one `data_root` for both.'
    else:
        train_paths = {image.path for image in train.images}
        originals = find_identical_files(image.path for image in (*train.images, *val.images))
        duplicates = [
            image.path
            for image in val.images
            if originals[image.path] in train_paths and os.path.exists(image.path)
        ]
        examples = [
            path if path in train_paths else f'{path} is identical to {originals[path]}'
            for path in duplicates
        ]
        is_same_file = any(os.path.samefile(path, originals[path]) for path in duplicates)
        if examples and not is_same_file and len(examples) <= MAX_DUPLICATE_RATIO * len(val.images):
            problem = _format_problem(val, examples, f'are copies of training images in {train.source}.')
            print_log(problem, 'current', logging.WARNING)
            return
        hint = (
            'Remove them from one set. If the validation images are in another directory under the same '
            'names, set it with --val-images or `val_dataloader.dataset.data_prefix`.'
        )
    if examples:
        yield _format_problem(
            val,
            examples,
            f'of the validation set are also training images in {train.source}, which would inflate the AP. '
            f'{hint} To accept the overlap, pass --allow-val-overlap or set `allow_val_overlap = True`.',
        )


def _format_problem(annotations: Annotations, examples: list[str], problem: str) -> str:
    count = f'{len(examples)} of {len(annotations.images)} images'
    return f'{annotations.source}: {count} {problem}{format_list(examples, MAX_EXAMPLES)}'
