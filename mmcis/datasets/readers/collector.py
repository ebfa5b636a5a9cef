"""Collects a reader's instances, validates their masks, and counts those that cannot be used."""

from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pycocotools import mask as coco_mask

from mmcis.datasets.masks import parse_mask
from mmcis.datasets.readers.image_paths import set_file_names
from mmcis.structures.annotations import IGNORED_CROWD, Annotations, ImageRecord, Instance, Rle
from mmcis.utils.errors import InputError

BOX_ONLY = 'annotations with a box but no mask'
IGNORE_FLAG = 'annotations marked `ignore`'
NO_MASK = 'annotations without a mask or a box'
EMPTY_MASK = 'annotations whose mask is degenerate or covers no pixel'
DEGENERATE_PART = 'degenerate polygons of masks that keep their other polygons'
NO_AREA = 'shapes without an area, such as points and lines'

#: A flat polygon, or RLE.
Part = array | Rle


class InstanceCollector:
    """Adds instances to images. `skipped` and `repaired` become the fields of `Annotations`."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.repaired: Counter[str] = Counter()

    def add_instance(
        self,
        image: ImageRecord,
        name: str,
        segmentation: Any,
        *,
        box_polygon: list[float] | None = None,
        crowd: bool = False,
        ignore: bool = False,
    ) -> None:
        """Add an object, or an ignored region if it has `crowd` or `ignore` set or only a box.

        Args:
            segmentation: COCO polygons or RLE.
            box_polygon: the corners of the box, used if `segmentation` covers no pixel.
        """
        size = (image.height, image.width)
        has_segmentation = segmentation not in (None, [], '', {})
        mask = parse_mask(segmentation, *size) if has_segmentation else None
        ignore_reason = (IGNORED_CROWD if crowd else IGNORE_FLAG) if ignore else ''
        if isinstance(mask, list) and len(mask) < len(segmentation):
            self.skipped[DEGENERATE_PART] += len(segmentation) - len(mask)
        if mask is None and box_polygon is not None:
            mask, ignore_reason = parse_mask([box_polygon], *size), BOX_ONLY
        if mask is None:
            self.skip_annotation(image, EMPTY_MASK if has_segmentation else NO_MASK)
        else:
            image.instances.append(Instance(name, mask, size, crowd or bool(ignore_reason), ignore_reason))

    def add_parts(self, image: ImageRecord, name: str, parts: Sequence[Part]) -> None:
        """Add one object whose mask is the union of `parts`."""
        size = (image.height, image.width)
        polygons = [part for part in parts if not isinstance(part, dict)]
        rles = [part for part in parts if isinstance(part, dict)]
        try:
            if rles and polygons and (mask := parse_mask(polygons, *size)):
                rles.append(Instance(name, mask, size).to_rle())
            if len(rles) > 1:
                rles = [{'size': size, 'counts': coco_mask.merge(rles)['counts'].decode()}]
            self.add_instance(image, name, rles[0] if rles else polygons)
        except InputError as error:
            raise InputError(f'a {name!r} in {image.path}: {error}.') from None

    def build_annotations(
        self, images: list[ImageRecord], names: Sequence[str], image_directory: str | Path
    ) -> Annotations:
        """`names` are all the classes that the file declares, in order."""
        used_names = {instance.name for image in images for instance in image.instances}
        set_file_names(images, image_directory)
        return Annotations(
            images,
            tuple(name for name in names if name in used_names),
            skipped=dict(+self.skipped),
            repaired=dict(+self.repaired),
            category_ids={name: category_id for category_id, name in enumerate(names, 1)},
            image_directory=str(image_directory),
        )

    def skip_annotation(self, image: ImageRecord | None, reason: str) -> None:
        self.skipped[reason] += 1
        if image is not None:
            image.num_skipped += 1
