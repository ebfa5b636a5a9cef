"""Draws predicted instances on an image."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from mmcis.utils.palette import get_class_color, get_text_color

OPACITY = 0.45
MAX_NAME_LENGTH = 40


def draw_instances(
    image: np.ndarray,
    instances: Any,
    classes: Sequence[str],
    *,
    score_thr: float = 0.0,
    bgr: bool = False,
    captions: bool = True,
) -> np.ndarray:
    """Return a copy of `image` with each instance's mask, outline, name and score, in its class's color.

    Args:
        image: (H, W, 3) uint8, RGB unless `bgr`. The result has the same channel order.
        instances: an `InstanceData` or a dict of `masks` (N, H, W) bool, `bboxes` (N, 4) xyxy, `labels` (N,)
            and `scores` (N,), as arrays or as tensors on any device.
        classes: the name of each label.
        score_thr: instances with a lower score are skipped.
        captions: whether to write names and scores.
    """
    canvas = np.array(image, order='C')
    scores, labels, boxes = (instances.get(key).tolist() for key in ('scores', 'labels', 'bboxes'))
    # The most confident are drawn last, on top.
    draw_inds = sorted(
        (row for row, score in enumerate(scores) if score >= score_thr), key=scores.__getitem__
    )
    channel_stride = -1 if bgr else 1
    longer_side = max(canvas.shape[:2])
    for row in draw_inds:
        mask = instances.get('masks')[row]
        mask = mask if isinstance(mask, np.ndarray) else mask.cpu().numpy()
        draw_mask(
            canvas,
            mask,
            get_class_color(labels[row])[::channel_stride],
            thickness=max(1, round(longer_side / 400)),
        )
    for row in draw_inds if captions else ():
        text = f'{" ".join(classes[labels[row]].split())[:MAX_NAME_LENGTH]} {scores[row]:.0%}'
        caption = _render_caption(text, get_class_color(labels[row]), size=max(10, round(longer_side / 60)))
        _paste_patch(canvas, caption[..., ::channel_stride], *boxes[row][:2])
    return canvas


def draw_mask(
    canvas: np.ndarray, mask: np.ndarray, color: Sequence[int], thickness: int, opacity: float = OPACITY
) -> None:
    # Crop to the mask's extent, which may exceed its box.
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    extent = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    region, region_mask = canvas[extent], np.ascontiguousarray(mask[extent], np.uint8)
    tint = np.column_stack([(1 - opacity) * np.eye(3), opacity * np.array(color)])
    cv2.copyTo(cv2.transform(region, tint), region_mask, region)
    outlines, _ = cv2.findContours(region_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, outlines, -1, color, thickness, offset=(int(columns[0]), int(rows[0])))


def _render_caption(text: str, color: tuple[int, int, int], size: int) -> np.ndarray:
    font = _load_font(frozenset(character for character in text if not character.isascii()), size)
    margin = size // 4
    patch = Image.new('RGB', (round(font.getlength(text)) + 2 * margin, size + 2 * margin), color)
    ImageDraw.Draw(patch).text((margin, patch.height / 2), text, get_text_color(color), font, anchor='lm')
    return np.asarray(patch)


def _paste_patch(canvas: np.ndarray, patch: np.ndarray, x: float, y: float) -> None:
    """Paste `patch` at (x, y), or at the nearest point where it fits."""
    height, width = canvas.shape[:2]
    patch = patch[:height, :width]
    top, left = int(np.clip(y, 0, height - patch.shape[0])), int(np.clip(x, 0, width - patch.shape[1]))
    canvas[top : top + patch.shape[0], left : left + patch.shape[1]] = patch


@lru_cache(maxsize=256)
def _load_font(characters: frozenset[str], size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_find_font_file(characters), size)


@cache
def _find_font_file(characters: frozenset[str]) -> str:
    """Return matplotlib's DejaVu Sans or, for a script that it lacks, an installed font that has it."""

    def has_glyphs(path: str) -> bool:
        font = FT2Font(path)
        return all(font.get_char_index(ord(character)) for character in {*characters, '%'})

    bundled_path = str(Path(matplotlib.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf'))
    if has_glyphs(bundled_path):
        return bundled_path
    from matplotlib.font_manager import fontManager  # Slow the first time: it lists the system's fonts.

    installed_paths = sorted({font.fname for font in fontManager.ttflist if 'Last Resort' not in font.name})
    return next(filter(has_glyphs, filter(lambda path: Path(path).exists(), installed_paths)), bundled_path)
