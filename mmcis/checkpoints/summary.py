"""Describes a checkpoint. For a step checkpoint, this reads no weights and imports no torch."""

import io
import math
import os
import pickle
import textwrap
import zipfile
from collections import Counter
from collections.abc import Mapping
from typing import Any

#: Far above the pickle of any step checkpoint, whose weights are stored beside it.
MAX_PICKLE_BYTES = 16 * 2**20


class _MetadataUnpickler(pickle._Unpickler):
    """Reads each tensor as its number of elements. The C unpickler would allocate any memo index given."""

    def find_class(self, module: str, name: str) -> Any:
        if name == '_rebuild_tensor_v2':
            return lambda storage, offset, size, *_: math.prod(map(float, size))
        return lambda *_: {}

    def persistent_load(self, saved_id: Any) -> None:
        return None


def format_summary(source: str, mmdet_config: str | None = None) -> str:
    """Return the base, the size and the classes of each step. `source` is whatever `read_source` takes."""
    if not mmdet_config and (summary := _format_step_file(os.path.expanduser(source))):
        return summary
    from mmcis.checkpoints.source import read_source

    checkpoint = read_source(source, mmdet_config)
    num_weights = sum(tensor.numel() for tensor in checkpoint.state_dict.values())
    return _format_model(checkpoint.model_cfg, num_weights, os.path.expanduser(source), 'stock mmdet')


def _format_step_file(path: str) -> str | None:
    """Return None for any other file, so that `read_source` imports it or says what is wrong with it."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as file:
            content = _MetadataUnpickler(io.BytesIO(file.read(MAX_PICKLE_BYTES))).load()
        meta, num_weights = content['meta'], sum(content['state_dict'].values())
        return _format_model(meta['model'], num_weights, path, f'mmcis format {int(meta["format_version"])}')
    except Exception:
        return None


def _format_model(model_cfg: Mapping[str, Any], num_weights: float, path: str, file_format: str) -> str:
    backbone = model_cfg.get('backbone') or {}
    base_type = model_cfg.get('detector_type') or model_cfg.get('base_type') or model_cfg['type']
    backbone_name = '-'.join(str(backbone[key]) for key in ('type', 'depth') if key in backbone)
    file_size = f', {os.path.getsize(path) / 1e6:.1f} MB' if os.path.isfile(path) else ''
    steps = model_cfg['steps']
    lines = [
        f'Format:  {file_format}',
        f'Base:    {base_type.removeprefix("Incremental")} on {backbone_name}',
        f'Size:    {num_weights / 1e6:.2f} M weights{file_size}',
        f'Classes: {sum(map(len, steps))}, in {len(steps)} step{"s" * (len(steps) > 1)}',
        *(f'Step {step}:  {", ".join(names) or "adds no class"}' for step, names in enumerate(steps)),
    ]
    counts = Counter(name for outputs in model_cfg.get('label_map', ()) for name in outputs if name)
    if updated := [name for name, count in counts.items() if count > 1]:
        lines.append(f'Updated: {", ".join(updated)}')
    # A name from the file must not send control sequences to the terminal.
    lines = [''.join(char if char.isprintable() else ascii(char)[1:-1] for char in line) for line in lines]
    return '\n'.join(
        textwrap.fill(line, 110, subsequent_indent=' ' * 9, break_on_hyphens=False) for line in lines
    )
