import shutil
import zipfile
from pathlib import Path

import pytest
from exports import (
    CAT,
    SPLITS,
    build_coco,
    list_areas,
    read_export,
    write_file,
    write_image,
    write_roboflow_coco,
    write_zip,
)

from mmcis.datasets import zip_exports
from mmcis.datasets.zip_exports import extract_zip
from mmcis.utils.errors import InputError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv('MMCIS_CACHE_DIR', str(tmp_path / 'cache'))
    return tmp_path / 'cache'


def write_members(path, members):
    with zipfile.ZipFile(path, 'w', zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_cache_follows_archive_and_is_restored(tmp_path, cache):
    write_roboflow_coco(tmp_path / 'export', SPLITS)
    archive = write_zip(tmp_path / 'export')
    first = read_export(archive)
    Path(first.images[0].path).unlink()
    assert read_export(archive).compute_fingerprint() == first.compute_fingerprint()
    shutil.rmtree(cache)
    assert read_export(archive).compute_fingerprint() == first.compute_fingerprint()
    write_roboflow_coco(tmp_path / 'export', {'train': {'a': [CAT]}})
    assert list_areas(read_export(write_zip(tmp_path / 'export'))) == {'a.png': [('cat', 128)]}
    assert {path.name for path in tmp_path.iterdir()} == {'cache', 'export', 'export.zip'}


def test_modified_extracted_file_is_kept(tmp_path, cache):
    archive = write_members(tmp_path / 'a.zip', {'a.txt': 'old'})
    path = write_file(extract_zip(archive) / 'a.txt', 'corrected')
    with pytest.raises(InputError, match='has been modified'):
        extract_zip(archive)
    assert path.read_text() == 'corrected'


def test_member_names_of_windows_and_macos(tmp_path, cache):
    archive = write_members(tmp_path / 'a.zip', {'a\\': '', 'a\\XX.txt': '1', '__MACOSX/a/._b.txt': '2'})
    archive.write_bytes(archive.read_bytes().replace(b'XX.txt', 'é.txt'.encode()))
    root = extract_zip(archive)
    assert [path.relative_to(root).as_posix() for path in root.rglob('*.txt')] == ['a/é.txt']


@pytest.mark.parametrize(
    ('members', 'message'),
    [
        ({'../a.txt': ''}, 'outside the extraction directory'),
        ({'..\\a.txt': ''}, 'outside the extraction directory'),
        ({'/a.txt': ''}, 'outside the extraction directory'),
        ({'C:/a.txt': ''}, 'outside the extraction directory'),
        ({'a/' * 40 + 'a.txt': ''}, 'limit of 32 components'),
        ({'a.txt': '1', './a.txt': '2'}, 'two different members'),
        ({f'{index}.txt': '' for index in range(5)}, 'limit of 4 files'),
        ({'a.txt': bytes(2**21)}, "100 times the archive's size"),
    ],
)
def test_limits_apply_before_extraction(members, message, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(zip_exports, 'MAX_FILES', 4)
    monkeypatch.setattr(zip_exports, 'MIN_CHECKED_BYTES', 2**20)
    with pytest.raises(InputError, match=message):
        read_export(write_members(tmp_path / 'a.zip', {'first.txt': '', **members}))
    assert not cache.exists()


def test_truncated_archive_is_rejected(tmp_path, cache):
    archive = write_members(tmp_path / 'a.zip', {'a.txt': 'content'})
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(InputError, match='truncated or corrupt'):
        read_export(archive)


def test_archive_uses_only_its_own_images(tmp_path, cache):
    photos = write_image(tmp_path / 'photos/a.png').parent
    write_file(tmp_path / 'export/labels.json', build_coco({'a': [CAT]}, prefix=f'{photos}/'))
    with pytest.raises(InputError, match='outside the archive'):
        read_export(write_zip(tmp_path / 'export'))
    write_image(tmp_path / 'export/a.png')
    assert Path(read_export(write_zip(tmp_path / 'export')).images[0].path).is_relative_to(cache)
