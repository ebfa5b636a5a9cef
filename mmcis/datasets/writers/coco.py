"""Serializes annotations as COCO JSON."""

import json
from typing import Any

from mmcis.structures.annotations import Annotations, ImageRecord, Instance


def format_coco(annotations: Annotations, *, keep_unused: bool = False) -> str:
    """Return a COCO file that reads back as `annotations`. Categories and annotations are numbered from 1."""
    used_names = {instance.name for image in annotations.images for instance in image.instances}
    names = [name for name in annotations.categories if keep_unused or name in used_names]
    category_ids = {name: category_id for category_id, name in enumerate(names, 1)}
    pairs = ((image, instance) for image in annotations.images for instance in image.instances)
    content = {
        'info': {},
        'licenses': [],
        'images': [_build_image_entry(image, category_ids) for image in annotations.images],
        'annotations': [
            {'id': index, 'image_id': image.id, 'category_id': category_ids[instance.name]}
            | _build_mask_fields(instance)
            for index, (image, instance) in enumerate(pairs, 1)
        ],
        'categories': [{'id': category_id, 'name': name} for name, category_id in category_ids.items()],
    }
    # Polygons are arrays, each of which becomes a list only while it is serialized.
    return json.dumps(content, default=list)


def _build_image_entry(image: ImageRecord, category_ids: dict[str, int]) -> dict[str, Any]:
    entry: dict[str, Any] = {
        'id': image.id,
        'file_name': image.file_name,
        'width': image.width,
        'height': image.height,
    }
    class_sets = {
        'not_exhaustive_category_ids': image.not_exhaustive,
        'neg_category_ids': image.verified_absent,
    }
    if image.not_exhaustive or image.verified_absent is not None:
        for key, names in class_sets.items():
            if names is not None:
                entry[key] = sorted(category_ids[name] for name in names if name in category_ids)
    return entry


def _build_mask_fields(instance: Instance) -> dict[str, Any]:
    x1, y1, x2, y2 = instance.bbox
    fields = {
        'iscrowd': int(instance.crowd),
        'area': int(instance.area),
        'bbox': [x1, y1, x2 - x1, y2 - y1],
        'segmentation': instance.mask,
    }
    # `iscrowd` alone is ambiguous, because some tools set it on single objects.
    return fields | {'ignore': 1} if instance.crowd else fields
