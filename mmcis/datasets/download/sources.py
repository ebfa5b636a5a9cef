"""The datasets of the shipped configs: their URLs, and their directories under `data/`."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Source:
    """A dataset. One without archives is generated.

    Attributes:
        directory: the result of the download, relative to the data directory.
        required_paths: the entries of that directory once it is complete.
        archives: each archive's URL, and its MD5 checksum where one is published.
        archive_root: the dataset's directory within the archives.
        splits: if the dataset is downscaled to `longest_side`, each split's COCO file and image directory.
    """

    title: str
    directory: str
    required_paths: tuple[str, ...] = ('train.json', 'val.json', 'train', 'val')
    archives: dict[str, str | None] = field(default_factory=dict)
    archive_root: str = ''
    splits: dict[str, tuple[str, str]] = field(default_factory=dict)
    longest_side: int = 0


_BERKELEY = 'https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/semantic_contours'
_OXFORD = 'https://thor.robots.ox.ac.uk/pascal/VOC/voc2012'
_COCO = 'http://images.cocodataset.org'
_CARPARTS, _CARPARTS_COMMIT = 'Car-Parts-Segmentation', 'e970560da9785216dafb77f5749456d70864bfeb'
_VHR10, _VHR10_COMMIT = 'DeepLab_NWPU-VHR-10_Dataset_coco', '0c0c89f7849ebabf775caa835a61f6926c90b713'

_SBD = Source(
    title="SBD (Pascal VOC's images, with masks by Hariharan et al.)",
    directory='benchmark_RELEASE',
    required_paths=('dataset/train.txt', 'dataset/val.txt', 'dataset/img', 'dataset/inst'),
    archives={f'{_BERKELEY}/benchmark.tgz': '82b4d87ceb2ed10f6038a1cba92111cb'},
    archive_root='benchmark_RELEASE',
)
SOURCES = {
    'voc': _SBD,
    'sbd': _SBD,
    'voc2012': Source(
        title='Pascal VOC 2012 (Everingham et al.)',
        directory='VOCdevkit/VOC2012',
        required_paths=('ImageSets/Segmentation', 'JPEGImages', 'SegmentationClass', 'SegmentationObject'),
        archives={f'{_OXFORD}/VOCtrainval_11-May-2012.tar': '6cd6e144f989b92b3379bac3b3de84fd'},
        archive_root='VOCdevkit/VOC2012',
    ),
    'coco': Source(
        title='COCO 2017 (Lin et al.)',
        directory='coco',
        required_paths=(
            'annotations/instances_train2017.json',
            'annotations/instances_val2017.json',
            'train2017',
            'val2017',
        ),
        archives={
            f'{_COCO}/annotations/annotations_trainval2017.zip': None,
            f'{_COCO}/zips/val2017.zip': None,
            f'{_COCO}/zips/train2017.zip': None,
        },
    ),
    'carparts': Source(
        title='Car Parts Segmentation (Pasupa et al.)',
        directory='carparts',
        archives={f'https://github.com/dsmlr/{_CARPARTS}/archive/{_CARPARTS_COMMIT}.zip': None},
        archive_root=f'{_CARPARTS}-{_CARPARTS_COMMIT}',
        splits={
            'train': ('trainingset/annotations.json', 'trainingset/JPEGImages'),
            'val': ('testset/annotations.json', 'testset/JPEGImages'),
        },
        longest_side=384,
    ),
    'vhr10': Source(
        title='NWPU VHR-10 (Cheng et al., with masks by Su et al.)',
        directory='vhr10',
        archives={f'https://github.com/lavish619/{_VHR10}/archive/{_VHR10_COMMIT}.zip': None},
        archive_root=f'{_VHR10}-{_VHR10_COMMIT}/NWPU VHR-10_dataset_coco',
        splits={
            'train': ('instances_train2017.json', 'positive image set'),
            'val': ('instances_val2017.json', 'positive image set'),
        },
        longest_side=448,
    ),
    'shapes': Source(title='the generated shapes', directory='shapes'),
}


def get_download_hint(missing: Path) -> str:
    """Return the advice for a dataset that lacks the file or directory `missing`."""
    for name, source in SOURCES.items():
        for directory in (missing, *missing.parents):
            if directory.match(source.directory) and not all(
                (directory / path).exists() for path in source.required_paths
            ):
                data_dir = directory.parents[source.directory.count('/')]
                option = '' if data_dir == Path('data') else f' --data-dir {shlex.quote(str(data_dir))}'
                urls = ' and '.join(source.archives)
                return (
                    f'To get {source.title}{urls and f" from {urls}"} into {directory}, run: '
                    f'mim run mmcis download {name}{option}'
                )
    return f'Check the paths (`data_root`, `ann_file`, `data_prefix`), which are relative to {Path.cwd()}.'
