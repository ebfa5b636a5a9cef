"""A color for each class, and for each line of a chart."""

import colorsys

GOLDEN_HUE_STEP = 0.381966
# Labels 5, 8, 13 and 21 apart get similar hues. With six (saturation, value) pairs, their shades differ.
SHADES = ((0.9, 1.0), (0.95, 0.7), (0.4, 1.0), (0.65, 0.88), (1.0, 0.48), (0.5, 0.55))


def get_class_color(label: int) -> tuple[int, int, int]:
    """RGB. It depends on the label alone, which later steps never change."""
    return _get_indexed_color(label, *SHADES[label % len(SHADES)])


def get_line_color(index: int) -> tuple[int, int, int]:
    """RGB for a chart's lines: a middle tone, which shows on a light page and on a dark one."""
    return _get_indexed_color(index, 0.8, 0.9 - index % 3 * 0.1)


def _get_indexed_color(index: int, saturation: float, value: float) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * GOLDEN_HUE_STEP) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def get_text_color(color: tuple[int, int, int]) -> tuple[int, int, int]:
    """Black or white, whichever is easier to read on an RGB color."""
    red, green, blue = color
    return (0, 0, 0) if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else (255, 255, 255)
