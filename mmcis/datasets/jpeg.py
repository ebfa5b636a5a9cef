"""Detects corrupt JPEG data, which OpenCV and Pillow decode to gray or noise without an error."""

import re

import simplejpeg

END_OF_IMAGE = b'\xff\xd9'
#: Some cameras write a few unused bytes after intact scan data.
MAX_EXTRANEOUS_BYTES = 64

_START_OF_SCAN = b'\xff\xda'
_DATA_LOSS = re.compile(r'premature end|bad \w+ code|instead of RST', re.IGNORECASE)
_EXTRANEOUS_BYTES = re.compile(r'(\d+) extraneous bytes before marker 0x(?:d[0-9a]|c4)')


def find_jpeg_error(data: bytes) -> str | None:
    """Return libjpeg's message if it shows that pixels were lost."""
    message = _get_decoder_message(data)
    if not (_DATA_LOSS.search(message) or _EXTRANEOUS_BYTES.search(message)):
        return None
    # Zero padding and a missing end marker are harmless, provided that the data is complete without them.
    data = data.removesuffix(END_OF_IMAGE).rstrip(b'\0') + END_OF_IMAGE
    message = _get_decoder_message(data)
    if extraneous := _EXTRANEOUS_BYTES.search(message):
        has_zeroed_range = bytes(32) in data[data.rfind(_START_OF_SCAN) :]
        return message if has_zeroed_range or int(extraneous[1]) > MAX_EXTRANEOUS_BYTES else None
    return message if _DATA_LOSS.search(message) else None


def _get_decoder_message(data: bytes) -> str:
    try:
        # The smallest output size still decodes all of the entropy-coded data.
        simplejpeg.decode_jpeg(data, 'GRAY', min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return ''
