"""Names the annotation formats that mmcis does not read."""

import re
from collections.abc import Iterable
from pathlib import Path

from mmcis.datasets.image_io import IMAGE_SUFFIXES
from mmcis.datasets.readers.files import read_excerpt

SUPPORTED_FORMATS = (
    'mmcis reads COCO JSON, YOLO segmentation (data.yaml), LabelMe JSON and CVAT XML, as a file, a directory '
    'or a zip, and VOC lists such as ImageSets/Segmentation/train.txt.'
)

_BY_SUFFIX = {
    **dict.fromkeys(IMAGE_SUFFIXES, 'an image'),
    **dict.fromkeys(
        ['.tar', '.tgz', '.gz', '.bz2', '.xz', '.zst'], 'a tar or compressed archive (extract it)'
    ),
    '.7z': 'a 7z archive (extract it)',
    '.rar': 'a RAR archive (extract it)',
    **dict.fromkeys(['.csv', '.tsv'], 'a CSV table'),
    **dict.fromkeys(['.xls', '.xlsx'], 'an Excel workbook'),
    **dict.fromkeys(['.jsonl', '.ndjson'], 'JSON Lines'),
    **dict.fromkeys(['.tfrecord', '.tfrecords', '.record'], 'TFRecord'),
    **dict.fromkeys(['.npy', '.npz'], 'NumPy masks'),
    '.parquet': 'a Parquet table',
    '.geojson': 'GeoJSON',
}
#: By suffix and a pattern of the content.
_BY_CONTENT = (
    ('.xml', r'<annotation[\s>][\s\S]*<imagesize>', 'LabelMe XML'),
    ('.xml', r'<annotation[\s>]', 'Pascal VOC XML'),
    ('.json', r'"_via_img_metadata"|"shape_attributes"', 'VGG Image Annotator (VIA) JSON'),
    ('.json', r'\A\W*\[[\s\S]*"(from_name|annotation_id|polygonlabels|brushlabels)"', 'Label Studio JSON'),
    ('.json', r'\A\W*\[[\s\S]*"tracks"\s*:', 'a CVAT backup (export the dataset instead)'),
    ('.json', r'"segments_info"', 'COCO panoptic JSON'),
    ('.json', r'"categories"\s*:\s*\{[\s\S]*"items"\s*:', 'Datumaro JSON'),
    ('.json', r'"classTitle"', 'Supervisely JSON'),
    ('.json', r'"imgHeight"[\s\S]*"objects"', 'Cityscapes JSON'),
    ('.json', r'"description"\s*:\s*"ISAT"', 'ISAT JSON'),
    ('.json', r'"FeatureCollection"', 'GeoJSON'),
    ('.json', r'\A\W*\[[\s\S]*"coordinates"', 'CreateML JSON'),
    ('.json', r'\A\W*\[[\s\S]*"score"', 'a list of detection results'),
    (
        '.txt',
        r'\A\W*\d+([ \t]+[\d.eE+-]+){4}',
        'YOLO rows without class names (pass the data.yaml or classes.txt)',
    ),
    ('.txt', r'label:color_rgb', "CVAT's mask images"),
)


def identify_unsupported_format(path: Path) -> str | None:
    suffix = path.suffix.lower()
    patterns = {pattern: name for other_suffix, pattern, name in _BY_CONTENT if other_suffix == suffix}
    excerpt = read_excerpt(path) if patterns else ''
    return next(
        (name for pattern, name in patterns.items() if re.search(pattern, excerpt)), _BY_SUFFIX.get(suffix)
    )


def format_unsupported_error(paths: Iterable[Path]) -> str | None:
    """Describe the first of `paths` that is in a known format that mmcis does not read."""
    for path in paths:
        if name := identify_unsupported_format(path):
            return f'{path.name} is in a format that mmcis does not read: {name}. {SUPPORTED_FORMATS}'
    return None
