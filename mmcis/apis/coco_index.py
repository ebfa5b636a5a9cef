"""The ids and image sizes of a COCO file, in which `predictions.json` is written for evaluation."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmcis.apis.image_inputs import InputImage
from mmcis.datasets.readers.coco import get_image_references, is_label_studio_export, parse_categories
from mmcis.datasets.readers.coco_fields import iter_entries, load_json, normalize_id
from mmcis.datasets.readers.image_paths import iter_path_candidates
from mmcis.structures.class_names import find_similar_names
from mmcis.utils.errors import InputError, format_list


class CocoImage(NamedTuple):
    id: int | str
    reference: str  #: its path or URL in the file
    size: tuple[int, int] | None  #: (height, width)


class CocoIndex:
    """Reads the `images` and `categories` of a COCO file, which needs no annotations.

    Attributes:
        stretches_upright_images: whether the annotations of an EXIF-rotated image were drawn on the upright
            image, and then scaled to the stored size, as Label Studio does.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.images: list[CocoImage] = []
        #: For each trailing part of a path, the images with it, by the number of components before it.
        self._suffix_index: dict[str, dict[int, set[CocoImage]]] = defaultdict(lambda: defaultdict(set))
        try:
            self._parse_file()
        except OSError as error:
            raise InputError(f'Cannot read --ann-file={self.path}: {error.strerror}.') from None
        except InputError as error:
            raise InputError(f'--ann-file={self.path}: {error}') from None

    def _parse_file(self) -> None:
        data = load_json(self.path)
        images_by_id: dict[str, CocoImage] = {}
        for entry in iter_entries(data, 'images'):
            references = [reference.replace('\\', '/') for reference in get_image_references(entry)]
            key, size = entry.parse_id('id'), (entry.parse_side('height'), entry.parse_side('width'))
            image = CocoImage(entry.fields['id'], references[0], size if all(size) else None)
            if images_by_id.setdefault(key, image) != image:
                raise InputError(
                    f'{images_by_id[key].reference} and {image.reference} both have the id {key}.'
                )
            for reference in references:
                for num_removed, suffix in iter_path_candidates(reference):
                    self._suffix_index[suffix][num_removed].add(image)
        self.images = list(images_by_id.values())
        annotations = iter_entries(data, 'annotations') if 'annotations' in data else ()
        used_ids = {normalize_id(entry.fields.get('category_id')) for entry in annotations}
        _, self._category_ids = parse_categories(data, used_ids)
        self.stretches_upright_images = is_label_studio_export(data)

    def match_classes(self, classes: Sequence[str]) -> dict[str, int | str]:
        """Return the category id of each of `classes` that the file has, in any equivalent spelling."""
        names = {unicodedata.normalize('NFC', name): name for name in classes}
        unmatched_categories = [name for name in self._category_ids if name not in names]
        spellings = {name: category for category, name in find_similar_names(unmatched_categories, names)}
        spellings |= {name: name for name in names if name in self._category_ids}
        if not spellings:
            raise InputError(
                f'--ann-file={self.path} has no category that the model predicts. Its categories are:'
                f"{format_list(list(self._category_ids))}\nThe model's classes are:{format_list(classes)}"
            )
        return {names[name]: self._category_ids[category] for name, category in spellings.items()}

    def match_images(self, inputs: Sequence[InputImage]) -> dict[str, CocoImage]:
        """Return the entry of each input that the file lists, by name. It must list explicit inputs."""
        images_by_suffix = defaultdict(list)
        for image in inputs:
            if suffix := self._find_longest_suffix(image):
                images_by_suffix[suffix].append(image)
        matches: dict[str, CocoImage] = {}
        matched_entries: set[CocoImage] = set()
        # Longer suffixes go first, so that an entry is not lost to an unlisted image of the same base name.
        for suffix in sorted(images_by_suffix, key=lambda suffix: -suffix.count('/')):
            entries = self._suffix_index[suffix][min(self._suffix_index[suffix])]
            if entries <= matched_entries:
                continue
            images = images_by_suffix[suffix]
            images = [image for image in images if f'/{suffix}'.endswith(f'/{image.name}')] or images
            if len(images) > 1 or len(entries) > 1:
                descriptions = sorted(f'{entry.reference} (id {entry.id})' for entry in entries)
                raise InputError(
                    f'The name {suffix} is ambiguous. It matches these inputs:'
                    f'{format_list([image.source for image in images])}\nand these images of '
                    f'--ann-file={self.path}:{format_list(descriptions)}\nPass its image directory.'
                )
            (matches[images[0].name],) = entries
            matched_entries |= entries
        unlisted = [
            image.source
            for image in inputs
            if image.name not in matches and (image.is_explicit or not matches)
        ]
        if unlisted:
            raise InputError(
                f'--ann-file={self.path} does not list these images:{format_list(unlisted)}\nIt lists:'
                f'{format_list([image.reference for image in self.images], limit=3)}'
            )
        return matches

    def _find_longest_suffix(self, image: InputImage) -> str | None:
        """Return the longest trailing part of the image's path that an entry shares."""
        if not isinstance(image.source, Path):
            raise InputError('`ann_file` identifies images by their paths, so the inputs cannot be arrays.')
        parts = Path(os.path.abspath(image.source)).as_posix().split('/')
        suffixes = ('/'.join(parts[start:]) for start in range(len(parts)))
        return next((suffix for suffix in suffixes if suffix in self._suffix_index), None)
