"""One registered `AnnotationReader` per annotation format."""

from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.coco import CocoReader
from mmcis.datasets.readers.cvat import CvatReader
from mmcis.datasets.readers.labelme import LabelMeReader
from mmcis.datasets.readers.voc import VocReader
from mmcis.datasets.readers.yolo import YoloReader

__all__ = [
    'ANNOTATION_READERS',
    'AnnotationReader',
    'CocoReader',
    'CvatReader',
    'LabelMeReader',
    'ReaderOptions',
    'VocReader',
    'YoloReader',
]
