"""Renames and removes classes. No weight changes."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mmcis.checkpoints.step import StepCheckpoint
from mmcis.structures.class_names import get_spelling_key
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import find_similar_name


def edit_classes(
    checkpoint: StepCheckpoint, *, rename: Mapping[str, str] | None = None, remove: Collection[str] = ()
) -> StepCheckpoint:
    """Return a checkpoint with the classes renamed and removed, and without the adapters that report none.

    All names refer to the classes of `checkpoint`, so two classes can swap names.
    """
    classes = checkpoint.scenario.classes
    changes: dict[str, str | None] = {}
    for old_name, new_name in [*(rename or {}).items(), *((name, None) for name in dict.fromkeys(remove))]:
        old_name = _find_class(old_name, classes, checkpoint.origin)
        if old_name in changes:
            raise InputError(f'The class {old_name!r} is both renamed and removed.')
        if new_name is not None and not (new_name.strip() and new_name.isprintable()):
            raise InputError(
                f'The new name of {old_name!r} must be printable and not empty, not {new_name!r}.'
            )
        changes[old_name] = new_name and unicodedata.normalize('NFC', new_name.strip())
    new_names = {name: changes.get(name, name) for name in classes}
    if not any(new_names.values()):
        raise InputError(f'--remove would leave {checkpoint.origin} without a class.')
    for name in filter(changes.get, changes):
        for other, other_new_name in new_names.items():
            if other != name and get_spelling_key(other_new_name or '') == get_spelling_key(
                changes[name] or ''
            ):
                raise InputError(
                    f'--rename {name}={changes[name]} clashes with the class {other_new_name!r}. '
                    'Choose another name, or --remove that class.'
                )
    edited = checkpoint.build().rename_classes(new_names)
    score_thrs = {
        new_name: value for name, value in checkpoint.score_thrs.items() if (new_name := new_names.get(name))
    }
    return replace(
        StepCheckpoint.from_detector(edited, checkpoint.test_pipeline, checkpoint.train_seconds),
        score_thrs=score_thrs,
    )


def _find_class(name: str, classes: Sequence[str], origin: str) -> str:
    normalized = unicodedata.normalize('NFC', name)
    if match := next((candidate for candidate in (name, normalized) if candidate in classes), None):
        return match
    similar_name = find_similar_name(name, classes)
    hint = f'Did you mean {similar_name!r}?' if similar_name else '`mmcis info` lists its classes.'
    raise InputError(f'{origin} has no class {name!r}. {hint}')
