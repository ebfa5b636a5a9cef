"""How well a model agrees with another, for classes that no validation set labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.structures.rle import encode_mask


def convert_detections_to_annotations(
    annotations: Annotations, samples: Iterable[Any], classes: Sequence[str], *, score_thr: float = 0.5
) -> Annotations:
    """Return the same images, labeled with a model's confident detections instead of their instances.

    Another model's `ClassAPMetric(result, its classes)` then gives their agreement as 'segm': None for a
    class that the first model never detected confidently.

    Args:
        samples: the first model's `DetDataSample`s. They are read one at a time, and may be a generator.
        classes: the name of each of its labels.
    """
    images = [ImageRecord(image.id, image.path, image.height, image.width) for image in annotations.images]
    for sample in samples:
        image, predictions = images[sample.get('img_id')], sample.get('pred_instances')
        confident = predictions.get('scores') >= score_thr
        labels, masks = (predictions.get(key)[confident].cpu().numpy() for key in ('labels', 'masks'))
        image.instances = [
            Instance(classes[label], encode_mask(mask), (image.height, image.width))
            for label, mask in zip(labels, masks, strict=True)
            if mask.any()
        ]
    return replace(annotations, images=images, categories=tuple(classes), skipped={})
