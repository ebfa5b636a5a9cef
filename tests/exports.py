"""Writes objects as each labeling tool exports them. An object is (class name, flat polygon)."""

import json
import zipfile
import zlib
from xml.sax.saxutils import quoteattr

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from mmcis.datasets.dataset_cfgs import build_dataset_cfg
from mmcis.datasets.loading import read_annotations

HEIGHT, WIDTH = 30, 40
NAMES = ['cat', 'grüne Wanze']
CAT = ('cat', [4, 2, 20, 2, 20, 10, 4, 10])
BUG = ('grüne Wanze', [24, 10, 34, 10, 34, 28, 24, 28])
CAT_ROW = '0 0.1 0.0666667 0.5 0.0666667 0.5 0.3333333 0.1 0.3333333'
SPLITS = {'train': {'a': [CAT, BUG], 'b é': [BUG], 'c': []}, 'valid': {'d': [CAT]}}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path):
    """Images have the same pixels only if they have the same stem."""
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(zlib.crc32(path.stem.encode()))
    Image.fromarray(generator.integers(0, 255, (HEIGHT, WIDTH), np.uint8)).save(path)
    return path


def write_zip(directory, prefix=''):
    path = directory.with_suffix('.zip')
    with zipfile.ZipFile(path, 'w', zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(directory.rglob('*')):
            archive.write(file, prefix + file.relative_to(directory).as_posix())
    return path


def read_export(path, images=None, include=None, **keys):
    return read_annotations({**build_dataset_cfg(path, images, include), **keys})


def decode_mask(instance):
    return coco_mask.decode(instance.to_rle()).astype(bool)


def list_areas(annotations):
    """Return each image's (class name, area) pairs by file name, with a negative area if ignored."""
    return {
        image.file_name: [(item.name, -item.area if item.crowd else item.area) for item in image.instances]
        for image in annotations.images
    }


def build_coco(images, prefix='', names=NAMES):
    return {
        'images': [
            {'id': index, 'file_name': f'{prefix}{stem}.png', 'width': WIDTH, 'height': HEIGHT}
            for index, stem in enumerate(images)
        ],
        'categories': [{'id': index, 'name': name} for index, name in enumerate(names)],
        'annotations': [
            {'image_id': index, 'category_id': names.index(name), 'segmentation': [polygon]}
            for index, objects in enumerate(images.values())
            for name, polygon in objects
        ],
    }


def format_rows(objects):
    return ''.join(
        f'{NAMES.index(name)} '
        + ' '.join(f'{value / (WIDTH, HEIGHT)[index % 2]:.6f}' for index, value in enumerate(polygon))
        + '\n'
        for name, polygon in objects
    )


def build_labelme(image_name, shapes, **fields):
    sizes = {'imageHeight': HEIGHT, 'imageWidth': WIDTH}
    return {
        'version': '5.5.0',
        'shapes': shapes,
        'imagePath': image_name,
        'imageData': None,
        **sizes,
        **fields,
    }


def build_shape(name, polygon, shape_type='polygon', **fields):
    points = np.reshape(polygon, (-1, 2)).tolist()
    return {'label': name, 'points': points, 'group_id': None, 'shape_type': shape_type, **fields}


def format_cvat(body):
    labels = ''.join(f'<label><name>{name}</name></label>' for name in NAMES)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        f'<meta><task><labels>{labels}</labels></task></meta>\n{body}\n</annotations>\n'
    )


def write_roboflow_coco(root, splits):
    for split, images in splits.items():
        write_file(root / split / '_annotations.coco.json', build_coco(images))
        for stem in images:
            write_image(root / split / f'{stem}.png')


def write_cvat_coco(root, splits):
    for split, images in splits.items():
        subset = {'train': 'Train', 'valid': 'Validation'}[split]
        write_file(root / f'annotations/instances_{subset}.json', build_coco(images))
        for stem in images:
            write_image(root / f'images/{subset}/{stem}.png')


def write_roboflow_yolo(root, splits):
    paths = 'train: ../train/images\nval: ../valid/images\ntest: ../test/images\n'
    write_file(root / 'data.yaml', f'{paths}\nnc: 2\nnames: {NAMES}\n')
    for split, images in splits.items():
        for stem, objects in images.items():
            write_image(root / split / f'images/{stem}.png')
            write_file(root / split / f'labels/{stem}.txt', format_rows(objects))


def write_cvat_yolo(root, splits):
    lines = ['names:', *(f'  {index}: {name}' for index, name in enumerate(NAMES)), 'path: .']
    for split, images in splits.items():
        subset = {'train': 'default', 'valid': 'Validation'}[split]
        lines.append(f'{subset}: {subset}.txt')
        write_file(root / f'{subset}.txt', ''.join(f'data/images/{subset}/{stem}.png\n' for stem in images))
        for stem, objects in images.items():
            write_image(root / f'images/{subset}/{stem}.png')
            if objects:
                write_file(root / f'labels/{subset}/{stem}.txt', format_rows(objects))
    write_file(root / 'data.yaml', '\n'.join(lines))


def write_labelme(root, splits):
    for split, images in splits.items():
        for stem, objects in images.items():
            write_image(root / split / f'{stem}.png')
            shapes = [build_shape(*item) for item in objects]
            write_file(root / split / f'{stem}.json', build_labelme(f'{stem}.png', shapes))


def write_cvat_xml(root, splits):
    lines = []
    for split, images in splits.items():
        for stem, objects in images.items():
            write_image(root / f'images/{split}/{stem}.png')
            lines.append(f'<image name="{stem}.png" subset="{split}" width="{WIDTH}" height="{HEIGHT}">')
            for name, polygon in objects:
                points = ';'.join(f'{x:.2f},{y:.2f}' for x, y in np.reshape(polygon, (-1, 2)))
                lines.append(f'<polygon label={quoteattr(name)} points="{points}" z_order="0"/>')
            lines.append('</image>')
    write_file(root / 'annotations.xml', format_cvat('\n'.join(lines)))


WRITERS = [
    write_roboflow_coco,
    write_cvat_coco,
    write_roboflow_yolo,
    write_cvat_yolo,
    write_labelme,
    write_cvat_xml,
]
