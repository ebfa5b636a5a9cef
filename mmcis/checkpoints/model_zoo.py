"""Finds the config of a checkpoint of mmdet's model zoo, by its file name."""

from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import mmdet
import mmengine

MMDET_MIM_DIR = Path(mmdet.__file__).parent / '.mim'


def find_zoo_config(file_name: str) -> Path | None:
    """Return the config file that mmdet's metafiles list for `file_name`, which may be percent-encoded.

    The config text inside a zoo file is often older than its weights, which were converted after training.
    """
    suffix = f'/{unquote(file_name)}'
    for metafile in sorted(MMDET_MIM_DIR.glob('configs/*/metafile.yml')):
        # Parsing every metafile takes seconds.
        if suffix not in unquote(metafile.read_text('utf-8')):
            continue
        content = mmengine.load(metafile)
        for model in content if isinstance(content, list) else content['Models']:
            if unquote(str(model.get('Weights'))).endswith(suffix):
                path = PurePosixPath(unquote(model['Config']))
                # A few entries omit the config's directory, or name a wrong one.
                candidates = MMDET_MIM_DIR / path, metafile.with_name(path.name)
                return next(filter(Path.is_file, candidates), None)
    return None
