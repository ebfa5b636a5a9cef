import hashlib
import io
import json
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from file_server import serve_files
from mmengine import Config

from mmcis.datasets.checks import check_data
from mmcis.datasets.download.install import install_dataset
from mmcis.datasets.download.sources import SOURCES
from mmcis.datasets.loading import read_annotations
from mmcis.utils.errors import InputError

ROOT = Path(__file__).parents[3]
SBD = {f'benchmark_RELEASE/dataset/{name}': b'x' for name in ('train.txt', 'val.txt', 'img/a', 'inst/a')}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serve_files(monkeypatch) as server:
        yield server


def build_archive(name, files):
    """An archive of `files`. In a tar file, a string instead of bytes is a link target."""
    buffer = io.BytesIO()
    if name.endswith('.zip'):
        with zipfile.ZipFile(buffer, 'w') as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode='w:gz' if name.endswith('gz') else 'w') as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b''
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def serve_source(server, name, *contents):
    """The source `name`, with its archives replaced by local ones that contain `contents`."""
    archives = {}
    for (url, md5), files in zip(SOURCES[name].archives.items(), contents, strict=True):
        path = '/' + url.rsplit('/', 1)[1]
        server.files[path] = build_archive(path, files)
        archives[f'http://127.0.0.1:{server.server_port}{path}'] = (
            md5 and hashlib.md5(server.files[path]).hexdigest()
        )
    return replace(SOURCES[name], archives=archives)


def read_with_config(name, **keys):
    cfg = Config.fromfile(ROOT / f'configs/_base_/datasets/{name}.py')
    train, val = (read_annotations({**cfg[f'{p}_dataloader'].dataset, **keys}) for p in ('train', 'val'))
    check_data(train, val, allow_overlap=True)
    return train, val


def list_files(directory):
    return sorted(
        path.name for path in Path(directory).rglob('*') if path.is_file() and path.suffix != '.lock'
    )


def test_command_writes_shapes_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, ROOT / 'tools/download.py', 'shapes']
    assert 'data/shapes now contains' in subprocess.check_output(command, text=True)
    train, val = read_with_config('shapes')
    assert (len(train.images), len(val.images), len(val.classes), train.images[0].width) == (300, 60, 6, 128)
    Path('data/shapes/val.json').write_text('mine')
    assert 'already contains' in subprocess.check_output(command, text=True)
    assert Path('data/shapes/val.json').read_text() == 'mine'


@pytest.mark.parametrize(
    ('name', 'directory', 'count'), [('voc', 'benchmark_RELEASE', 1), ('voc2012', 'VOCdevkit', 26)]
)
def test_voc_is_installed_where_config_reads(server, real_data, name, directory, count):
    root = real_data / 'voc_sample'
    files = {str(p.relative_to(root)): p.read_bytes() for p in (root / directory).rglob('*') if p.is_file()}
    assert install_dataset(serve_source(server, name, files))
    keys = {} if name == 'voc' else {'data_root': 'data/VOCdevkit/VOC2012'}
    assert len(read_with_config('voc', **keys)[0].images) == count
    assert list_files('data/.mmcis') == []


def test_retry_reuses_complete_archives(server, coco, read_coco, tmp_path):
    parts = ('val2017', 'train2017')
    labels = {f'annotations/instances_{part}.json': json.dumps(coco).encode() for part in parts}
    images = [{f'{p}/{n}': (tmp_path / n).read_bytes() for n in ('a.png', 'b.png')} for p in parts]
    source = serve_source(server, 'coco', labels, *images)
    last = server.files.pop('/train2017.zip')
    with pytest.raises(InputError, match=r'(?s)404.* save the file as data/.downloads/train2017.zip'):
        install_dataset(source)
    assert not Path('data/coco').exists()
    server.files, server.requests = {'/train2017.zip': last}, []
    assert install_dataset(source)
    assert server.requests == [('/train2017.zip', 0)]
    assert read_with_config('coco')[0].classes == ('cat', 'dog')


@pytest.mark.parametrize(
    ('name', 'size', 'polygon'),
    [
        ('carparts', (192, 384), [38.4, 19.2, 192.4, 19.2, 192.0, 96.0]),
        ('vhr10', (224, 448), [44.8, 22.4, 224.4, 22.4, 224.0, 112.0]),
    ],
)
def test_benchmark_datasets_are_downscaled(server, coco, name, size, polygon):
    coco['images'][0].update(width=1000, height=500)
    coco['annotations'][0]['segmentation'] = [[100, 50, 501, 50, 500, 250]]
    coco['categories'].append({'id': 1, 'name': '_background_'})
    archive_root, files = SOURCES[name].archive_root, {}
    for ann_file, images in SOURCES[name].splits.values():
        files[f'{archive_root}/{ann_file}'] = json.dumps(coco).encode()
        for image in coco['images']:
            red = np.full((image['height'], image['width'], 3), (0, 0, 255), np.uint8)
            files[f'{archive_root}/{images}/{image["file_name"]}'] = cv2.imencode('.png', red)[1].tobytes()
    assert install_dataset(serve_source(server, name, files))
    for annotations in read_with_config(name):
        large, small = annotations.images
        assert [(large.height, large.width), (small.height, small.width)] == [size, (30, 40)]
        assert list(large.instances[0].mask[0]) == polygon
        assert cv2.imread(large.path)[5, 5].tolist() == pytest.approx([0, 0, 255], abs=3)
    written = json.loads(Path(f'data/{name}/val.json').read_text())
    assert [category['name'] for category in written['categories']] == ['cat', 'dog']
    assert (written['annotations'][2]['bbox'], written['annotations'][2]['area']) == ([24, 10, 10, 18], 180)


def test_user_archive_is_used_and_kept(server):
    source = serve_source(server, 'voc', SBD)
    archive, notes = (
        Path('data/.downloads/benchmark.tgz'),
        Path('data/.downloads/benchmark_RELEASE.partial/notes'),
    )
    notes.parent.mkdir(parents=True)
    notes.write_text('mine')
    archive.write_bytes(server.files['/benchmark.tgz'])
    assert install_dataset(source)
    assert (server.requests, list_files('data/.downloads')) == ([], ['benchmark.tgz', 'notes'])


@pytest.mark.parametrize(('has_checksum', 'message'), [(True, 'MD5 checksum'), (False, 'is corrupt')])
def test_corrupt_archive_is_rejected(server, has_checksum, message):
    source = serve_source(server, 'voc', SBD)
    server.files['/benchmark.tgz'] = server.files['/benchmark.tgz'][:100]
    with pytest.raises(InputError, match=message):
        install_dataset(source if has_checksum else replace(source, archives=dict.fromkeys(source.archives)))
    assert list_files('data') == ['benchmark.tgz']


@pytest.mark.parametrize('name', ['voc', 'carparts'])
@pytest.mark.parametrize('member', ['../../../escaped', '{}/escaped'])
def test_member_outside_directory_is_rejected(server, tmp_path, name, member):
    with pytest.raises(InputError, match='outside the extraction directory'):
        install_dataset(serve_source(server, name, {**SBD, member.format(tmp_path): b'x'}))
    assert not list(tmp_path.rglob('escaped'))


def test_links_are_not_extracted(server, tmp_path):
    files = {**SBD, 'benchmark_RELEASE/link': str(tmp_path), 'benchmark_RELEASE/link/file': b'x'}
    assert install_dataset(serve_source(server, 'voc', files))
    assert not (tmp_path / 'file').exists()


def test_archive_of_other_content_is_rejected(server):
    with pytest.raises(InputError, match=r'lack dataset/train\.txt'):
        install_dataset(serve_source(server, 'voc', {'benchmark_RELEASE/README': b'x'}))
    assert not Path('data/benchmark_RELEASE').exists()


def test_user_directory_is_not_modified(server):
    source, notes = serve_source(server, 'voc', SBD), Path('data/benchmark_RELEASE/notes.txt')
    notes.parent.mkdir(parents=True)
    notes.write_text('mine')
    with pytest.raises(InputError, match='exists but lacks'):
        install_dataset(source)
    assert (list_files('data'), server.requests) == (['notes.txt'], [])
    notes.unlink()
    assert install_dataset(source)
