"""Pascal VOC's instance masks, from SBD's `dataset` directory or a `VOC2012` directory."""

import zlib
from pathlib import Path

import numpy as np

from mmcis.datasets.image_io import check_size, open_image
from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.yolo_config import CLASS_LIST_NAMES
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError

CLASSES = (
    'aeroplane', 'bicycle', 'bird', 'boat', 'bottle', 'bus', 'car', 'cat', 'chair', 'cow', 'diningtable',
    'dog', 'horse', 'motorbike', 'person', 'pottedplant', 'sheep', 'sofa', 'train', 'tvmonitor',
)  # fmt: skip
VOID = 255

#: A (height, width) map of instance ids, and each instance's class id. Both start at 1.
InstanceMap = tuple[np.ndarray, dict[int, int]]


@ANNOTATION_READERS.register_module('VOCDataset')
class VocReader(AnnotationReader):
    """Reads the images that a list such as `train.txt` names."""

    def matches_path(self, path: Path) -> bool:
        return path.suffix.lower() == '.txt' and path.name not in CLASS_LIST_NAMES

    def locate_file(self, data_root: Path, ann_file: Path) -> Path:
        voc2012_path = data_root / 'ImageSets' / 'Segmentation' / ann_file
        return voc2012_path if voc2012_path.is_file() else data_root / ann_file

    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        roots = [options.data_root / options.data_prefix.get('sub_data_root', ''), options.image_directory]
        # SBD's lists are in its root, and VOC 2012's in ImageSets/Segmentation.
        roots += list(path.absolute().parents)[:3:2]
        root = next(
            (root for root in roots if root and _has_masks(root)),
            options.image_directory or options.data_root,
        )
        is_sbd = (root / 'inst').is_dir()
        if not _has_masks(root):
            raise InputError(
                f"{root} contains neither SBD's `inst` nor VOC 2012's `SegmentationObject`. Set "
                '`data_root` to benchmark_RELEASE/dataset or to VOCdevkit/VOC2012.'
            )
        patterns = ['inst/{}.mat'] if is_sbd else ['SegmentationObject/{}.png', 'SegmentationClass/{}.png']
        mask_paths = {
            name: [root / pattern.format(name) for pattern in patterns] for name in _read_list(path)
        }
        if missing := [file for files in mask_paths.values() for file in files if not file.is_file()]:
            raise InputError(f'{len(missing)} mask files of its images are missing, such as {missing[0]}.')

        image_directory = root / ('img' if is_sbd else 'JPEGImages')
        images = []
        for name, files in mask_paths.items():
            instance_map, class_ids = _read_sbd(*files) if is_sbd else _read_voc2012(*files)
            height, width = instance_map.shape
            image = ImageRecord(name, str(image_directory / f'{name}.jpg'), height, width)
            instance_map = np.asfortranarray(instance_map)
            for instance_id, class_id in class_ids.items():
                if not 1 <= class_id <= len(CLASSES):
                    raise InputError(
                        f'instance {instance_id} of {files[0]} has class {class_id}, not 1 to 20.'
                    )
                if (bitmap := instance_map == instance_id).any():
                    image.instances.append(
                        Instance(CLASSES[class_id - 1], encode_mask(bitmap), (height, width))
                    )
            images.append(image)
        category_ids: dict[str, int | str] = {name: class_id for class_id, name in enumerate(CLASSES, 1)}
        return Annotations(
            images,
            CLASSES,
            layout='sbd' if is_sbd else 'voc2012',
            category_ids=category_ids,
            image_directory=str(image_directory),
        )


def _has_masks(root: Path) -> bool:
    return (root / 'inst').is_dir() or (root / 'SegmentationObject').is_dir()


def _read_list(path: Path) -> list[str]:
    try:
        names = path.read_text('utf-8-sig').split()
    except UnicodeDecodeError:
        raise InputError('this is not a list of image names in UTF-8.') from None
    if not names:
        raise InputError('it names no image.')
    return names


def _read_sbd(path: Path) -> InstanceMap:
    from scipy.io import matlab  # Slow to import, and only SBD needs it.

    try:
        record = matlab.loadmat(path, variable_names=['GTinst'])['GTinst'][0, 0]
        instance_map, class_ids = record['Segmentation'], record['Categories'].ravel()
        height, width = instance_map.shape
    except (matlab.MatReadError, zlib.error, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f'{path} is not an SBD instance file: {error}.') from None
    check_size(height, width, str(path))
    return instance_map, dict(enumerate(map(int, class_ids), 1))


def _read_voc2012(instance_path: Path, class_path: Path) -> InstanceMap:
    with open_image(instance_path) as image:
        instance_map = np.asarray(image)
    with open_image(class_path) as image:
        class_map = np.asarray(image)
    if (
        instance_map.ndim != 2
        or instance_map.shape != class_map.shape
        or {instance_map.dtype.name, class_map.dtype.name} != {'uint8'}
    ):
        raise InputError(f'{instance_path} and {class_path} must be palette images of one size, as in VOC.')
    instance_ids = (np.flatnonzero(np.bincount(instance_map.ravel())[1:VOID]) + 1).tolist()
    return instance_map, {i: int(np.bincount(class_map[instance_map == i]).argmax()) for i in instance_ids}
