"""Serializes one image's polygons as a LabelMe file that lies beside the image."""

import json
import posixpath

import numpy as np

from mmcis.structures.annotations import ImageRecord


def format_labelme(image: ImageRecord) -> str:
    """The polygons of an object with several parts have a `group_id` in common."""
    shapes = [
        {
            'label': instance.name,
            'points': np.reshape(polygon, (-1, 2)).tolist(),
            'group_id': index if len(instance.mask) > 1 else None,
            'description': '',
            'shape_type': 'polygon',
            'flags': {},
        }
        for index, instance in enumerate(image.instances, 1)
        for polygon in instance.mask
    ]
    content: dict[str, object] = {
        'version': '5.0.0',
        'flags': {},
        'shapes': shapes,
        'imagePath': posixpath.basename(image.file_name),
        'imageData': None,
        'imageHeight': image.height,
        'imageWidth': image.width,
    }
    return json.dumps(content)
