"""Format-independent checks and repairs, applied to the output of every reader."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from mmcis.datasets.readers.collector import BOX_ONLY, EMPTY_MASK, NO_MASK
from mmcis.structures.annotations import Annotations
from mmcis.structures.class_names import format_spelling_error, get_spelling_key
from mmcis.utils.errors import InputError

CROWD_MODES = ('auto', 'objects', 'regions')
#: Of a class's instances. In COCO, about 1% of all instances are crowds.
MAX_CROWD_RATIO = 0.25

BACKGROUND_LABEL = 'annotations with a reserved background label'
IGNORE_LABEL = 'annotations labeled `__ignore__`, counted once per class'
CROWD_AS_OBJECT = 'masks with `iscrowd` read as objects'

_RESERVED_LABEL = re.compile(r'\s*_+(background|ignore)_+\s*', re.IGNORECASE)


def repair_annotations(annotations: Annotations, crowds: str = 'auto') -> Annotations:
    """Resolve reserved labels and crowds, and reject ambiguous class names. Modifies the images in place."""
    annotations = _resolve_reserved_labels(annotations)
    check_spellings(annotations.categories)
    if crowds == 'auto':
        _check_crowds(annotations)
    elif crowds == 'objects':
        annotations = _convert_crowds_to_objects(annotations)
    return annotations


def check_has_masks(annotations: Annotations) -> None:
    if annotations.classes:
        return
    counts = annotations.count_ignored() + Counter(annotations.skipped)
    if not counts:
        raise InputError('it has no annotations, so there are no masks.')
    box_hint = ' Boxes are not enough: export polygons or masks (in COCO, as `segmentation`).'
    hints = {
        NO_MASK: box_hint,
        BOX_ONLY: box_hint,
        EMPTY_MASK: ' Polygons must be in pixels, not normalized by the width and height.',
    }
    summary = ', '.join(f'{count} {reason}' for reason, count in counts.items())
    hint = hints.get(counts.most_common(1)[0][0], '')
    raise InputError(f'it has no masks for training or evaluation, only {summary}.{hint}')


def _resolve_reserved_labels(annotations: Annotations) -> Annotations:
    reserved = {
        name: match[1].lower()
        for name in annotations.categories
        if (match := _RESERVED_LABEL.fullmatch(name))
    }
    if not reserved:
        return annotations
    categories = tuple(name for name in annotations.categories if name not in reserved)
    skipped = Counter(annotations.skipped)
    for image in annotations.images:
        instances, image.instances = image.instances, []
        for instance in instances:
            if instance.name not in reserved:
                image.instances.append(instance)
            elif reserved[instance.name] == 'background':
                skipped[BACKGROUND_LABEL] += 1
            else:
                # As in COCO, an ignored region applies to one class.
                image.instances += [
                    replace(instance, name=name, crowd=True, ignore_reason=IGNORE_LABEL)
                    for name in categories
                ]
    return replace(annotations, categories=categories, skipped=dict(skipped))


def check_spellings(names: Iterable[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in names:
        first = first_spellings.setdefault(get_spelling_key(name), name)
        # In a dataset of characters, 'a' and 'A' are two classes.
        if first != name and not len(first) == len(name) == 1:
            raise InputError(format_spelling_error(repr(first), repr(name)))


def _check_crowds(annotations: Annotations) -> None:
    counts = Counter(
        (instance.name, instance.crowd)
        for image in annotations.images
        for instance in image.instances
        if not instance.ignore_reason
    )
    affected = []
    for name in annotations.categories:
        num_crowds, total = counts[name, True], counts[name, True] + counts[name, False]
        if num_crowds > MAX_CROWD_RATIO * total and (num_crowds > 1 or total == 1):
            affected.append(f'{num_crowds} of {total} masks of {name!r}')
    if affected:
        raise InputError(
            f'{", ".join(affected)} have iscrowd=1, and would not be learned. Some tools set that flag on '
            'single objects, such as masks with holes. If each mask is one object, pass `--crowds objects`; '
            'if they are regions to ignore, pass `--crowds regions`. In a config, set `dataset.crowds`.'
        )


def _convert_crowds_to_objects(annotations: Annotations) -> Annotations:
    repaired = Counter(annotations.repaired)
    for image in annotations.images:
        for instance in image.instances:
            if instance.crowd and not instance.ignore_reason:
                instance.crowd = False
                repaired[CROWD_AS_OBJECT] += 1
    return replace(annotations, repaired=dict(repaired))
