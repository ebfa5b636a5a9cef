"""Per-image digests of a run's data, so that a resumed run can name what has changed."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from mmcis.datasets.image_io import read_image
from mmcis.structures.annotations import Annotations, ImageRecord
from mmcis.utils.errors import InputError, format_list
from mmcis.utils.output_directory import STATE_DIRECTORY

MANIFEST_NAME = f'{STATE_DIRECTORY}/data.json'
#: Has an empty file for each corrupt image, named by its digest. Any rank can add one without the lock.
CORRUPT_IMAGES_DIRECTORY = f'{STATE_DIRECTORY}/corrupt_images'
#: The image bytes that are hashed in each dataset: an equal part from the end of each file.
MAX_HASHED_BYTES = 512 * 2**20


class ImageEntry(NamedTuple):
    file_name: str
    content_digest: str
    label_digest: str


class DataManifest:
    """The images and labels of `datasets`, which are keyed by their dataloader's config key."""

    def __init__(self, datasets: dict[str, Annotations]) -> None:
        self.datasets = datasets
        self.fingerprints = {key: annotations.compute_fingerprint() for key, annotations in datasets.items()}
        self.entries = {key: list(_iter_entries(annotations)) for key, annotations in datasets.items()}

    def to_json(self) -> str:
        return json.dumps(self.entries)

    def find_changes(self, work_dir: Path) -> list[str]:
        """Describe each difference from the manifest in `work_dir`, except the repair of a corrupt image."""
        corrupt_digests = {path.name for path in (work_dir / CORRUPT_IMAGES_DIRECTORY).glob('*')}
        return [
            f'{self.datasets[key].source}: {change}'
            for key, rows in json.loads((work_dir / MANIFEST_NAME).read_bytes()).items()
            for change in _compare([ImageEntry(*row) for row in rows], self.entries[key], corrupt_digests)
        ]

    def record_corrupt_images(self, work_dir: Path, error: InputError) -> InputError:
        """After `error`, find every corrupt image, so that all can be repaired before one `--resume`."""
        digests = {
            image.path: (image, entry.content_digest)
            for key, annotations in self.datasets.items()
            for image, entry in zip(annotations.images, self.entries[key], strict=True)
        }
        (work_dir / CORRUPT_IMAGES_DIRECTORY).mkdir(exist_ok=True)

        def check_image(path: str) -> str | None:
            image, digest = digests[path]
            try:
                read_image(path, (image.height, image.width))
            except InputError as read_error:
                (work_dir / CORRUPT_IMAGES_DIRECTORY / digest).touch()
                return str(read_error)
            return None

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            messages = list(filter(None, pool.map(check_image, digests))) or [str(error)]
        return InputError(
            f'{len(messages)} image(s) cannot be read:{format_list(messages, 50)}\n'
            'Repair or replace them under the same names, and run again with --resume.'
        )


def _iter_entries(annotations: Annotations) -> Iterator[ImageEntry]:
    max_bytes = MAX_HASHED_BYTES // max(len(annotations.images), 1)
    for image in annotations.images:
        yield ImageEntry(image.file_name, _hash_content(image, max_bytes), image.compute_label_digest()[:24])


def _hash_content(image: ImageRecord, max_bytes: int) -> str:
    size = os.path.getsize(image.path)
    with open(image.path, 'rb') as file:
        file.seek(max(size - max_bytes, 0))
        return hashlib.sha256(b'%d:' % size + file.read()).hexdigest()[:24]


def _compare(old: list[ImageEntry], new: list[ImageEntry], corrupt_digests: set[str]) -> list[str]:
    def describe_change(before: ImageEntry, after: ImageEntry) -> str | None:
        if before.label_digest != after.label_digest:
            return f'the labels of {after.file_name} have changed'
        if before.content_digest != after.content_digest and before.content_digest not in corrupt_digests:
            return f'the image {after.file_name} has changed'
        return None

    if len(old) == len(new) and not any(map(describe_change, old, new)):
        return []
    old_by_name, new_by_name = ({entry.file_name: entry for entry in entries} for entries in (old, new))
    changes = [f'the image {name} was added' for name in new_by_name if name not in old_by_name]
    changes += [f'the image {name} was removed' for name in old_by_name if name not in new_by_name]
    # The number of images decides how much of each large file is hashed.
    return (
        changes
        or list(filter(None, (describe_change(old_by_name[name], new_by_name[name]) for name in new_by_name)))
        or ['the images are listed in another order']
    )
