"""The images and labels of a dataset, independent of its file format. A class is identified by its name."""

import hashlib
import os
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pycocotools import mask as coco_mask

Rle = dict[str, Any]
Mask = Sequence[Sequence[float]] | Rle

FINGERPRINT_BYTES = 512 * 2**20
IGNORED_CROWD = 'crowds marked `ignore`'


@dataclass(slots=True)
class Instance:
    """One object or ignored region. Its box and area are computed from its mask on first use.

    Attributes:
        mask: COCO polygons, each a flat sequence x0, y0, x1, y1, ..., or compressed COCO RLE.
        size: the image's (height, width).
        crowd: whether this is an ignored region, which is neither an object nor background.
        ignore_reason: why it is an ignored region, if not because of its `iscrowd` flag.
    """

    name: str
    mask: Mask
    size: tuple[int, int]
    crowd: bool = False
    ignore_reason: str = field(default='', compare=False)
    _geometry: tuple[float, ...] | None = field(default=None, init=False, repr=False, compare=False)

    def to_rle(self) -> Rle:
        """Return the mask as compressed COCO RLE."""
        if isinstance(self.mask, dict):
            return self.mask
        return coco_mask.merge(coco_mask.frPyObjects(list(self.mask), *self.size))

    @property
    def bbox(self) -> tuple[float, ...]:
        """(x1, y1, x2, y2)."""
        return self._get_geometry()[:4]

    @property
    def area(self) -> float:
        return self._get_geometry()[4]

    def _get_geometry(self) -> tuple[float, ...]:
        if self._geometry is None:
            rle = self.to_rle()
            x, y, width, height = coco_mask.toBbox(rle).tolist()
            self._geometry = (x, y, x + width, y + height, float(coco_mask.area(rle)))
        return self._geometry


@dataclass(slots=True)
class ImageRecord:
    """One image and its instances.

    Attributes:
        id: the id in the annotation file.
        file_name: `path` relative to the image directory. Defaults to the base name.
        not_exhaustive: classes of which the image has further, unlabeled instances (LVIS).
        verified_absent: the only classes known to be absent (LVIS). None means all without an instance.
        num_skipped: the number of the image's annotations that could not be used.
    """

    id: int | str
    path: str
    height: int
    width: int
    instances: list[Instance] = field(default_factory=list)
    file_name: str = ''
    not_exhaustive: frozenset[str] = frozenset()
    verified_absent: frozenset[str] | None = None
    num_skipped: int = 0

    def __post_init__(self) -> None:
        self.file_name = self.file_name or os.path.basename(self.path)

    @property
    def is_negative(self) -> bool:
        """Whether the annotation file lists the image without any annotation."""
        return not (self.instances or self.num_skipped)

    def get_class_names(self) -> set[str]:
        """Return the classes that have an instance other than an ignored region."""
        return {instance.name for instance in self.instances if not instance.crowd}

    def is_verified(self, name: str) -> bool:
        """Return whether the class `name` is known to be either present or absent."""
        return (
            self.verified_absent is None
            or name in self.verified_absent
            or name in self.not_exhaustive
            or any(instance.name == name for instance in self.instances)
        )

    def compute_label_digest(self) -> str:
        """Hash the size and the labels, but not the id, the path or the pixels."""
        absent = None if self.verified_absent is None else sorted(self.verified_absent)
        header = repr((self.height, self.width, self.is_negative, sorted(self.not_exhaustive), absent))
        return hashlib.sha256(
            b''.join([header.encode(), *map(_serialize_instance, self.instances)])
        ).hexdigest()


@dataclass
class Annotations:
    """A dataset's images and labels.

    Attributes:
        categories: the class names, ordered by category id. Some may have no instance.
        skipped: the number of entries in the file that are not in `images`, by reason.
        source: the file that was read, for messages.
        layout: 'coco', 'sbd' or 'voc2012'.
        repaired: the number of entries that were not read literally, by reason.
        category_ids: the file's id of each category name, including unused categories.
        image_directory: the directory to which the images' `file_name` is relative.
    """

    images: list[ImageRecord]
    categories: tuple[str, ...]
    skipped: dict[str, int] = field(default_factory=dict)
    source: str = ''
    layout: str = 'coco'
    repaired: dict[str, int] = field(default_factory=dict)
    category_ids: dict[str, int | str] = field(default_factory=dict)
    image_directory: str = ''

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The categories that have an instance other than an ignored region."""
        present = {name for image in self.images for name in image.get_class_names()}
        return tuple(name for name in self.categories if name in present)

    def count_ignored(self) -> Counter[str]:
        """Count the ignored regions by reason."""
        return Counter(
            instance.ignore_reason or 'crowds (`iscrowd`)'
            for image in self.images
            for instance in image.instances
            if instance.crowd
        )

    def format_notes(self) -> list[str]:
        """Return one line for each reason for which entries were ignored, repaired or skipped."""
        counts = {'Ignored regions': self.count_ignored(), 'Repaired': self.repaired, 'Skipped': self.skipped}
        notes = [
            f'{title}: {count} x {reason}'
            for title, by_reason in counts.items()
            for reason, count in by_reason.items()
        ]
        names = {instance.name for image in self.images for instance in image.instances}
        if only_ignored := sorted(names - set(self.classes)):
            notes.append(f'Classes with only ignored regions: {", ".join(only_ignored)}')
        return notes

    def compute_fingerprint(self) -> str:
        """Hash the objects, crowds and images, independently of their ids, file names and directory.

        Each image contributes its file size and its last `FINGERPRINT_BYTES / len(images)` bytes, which is
        the whole file in a small dataset. Format-1 work directories store the result, so it must not change.
        """
        digest = hashlib.sha256(repr(self.classes).encode())
        bytes_per_image = FINGERPRINT_BYTES // max(len(self.images), 1)
        for image in self.images:
            instances = [
                instance for instance in image.instances if instance.ignore_reason in ('', IGNORED_CROWD)
            ]
            file_size = os.path.getsize(image.path)
            digest.update(repr((image.height, image.width, file_size, len(instances))).encode())
            with open(image.path, 'rb') as file:
                file.seek(max(file_size - bytes_per_image, 0))
                digest.update(file.read())
            digest.update(b''.join(map(_serialize_instance, instances)))
        return digest.hexdigest()


def _serialize_instance(instance: Instance) -> bytes:
    mask = instance.mask
    if isinstance(mask, dict):
        return repr((instance.name, instance.crowd, mask['counts'])).encode()
    header = repr((instance.name, instance.crowd, [len(polygon) for polygon in mask])).encode()
    return b''.join([header, *(array('d', polygon) for polygon in mask)])
