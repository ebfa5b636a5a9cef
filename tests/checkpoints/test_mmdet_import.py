import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny
import torch
from fixtures import stock

from mmcis.apis import Inferencer
from mmcis.checkpoints import mmdet_configs, read_source
from mmcis.config.serialization import format_config
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.errors import InputError


@pytest.fixture(scope='module')
def fpn():
    cfg = stock.load_config('fpn')
    return cfg, stock.build_model(cfg)


@pytest.mark.parametrize('name', stock.MMDET_MODELS)
def test_an_imported_model_predicts_as_mmdet_does(name, tmp_path):
    model, path = stock.create_checkpoint(tmp_path / 'epoch_12.pth', name)
    inferencer = Inferencer(path)
    assert inferencer.classes == stock.CLASSES
    assert read_source(path).model_cfg['type'] == f'Incremental{model.cfg.model.type}'
    stock.assert_predicts_as(inferencer, model)


def test_new_data_does_not_change_imported_batch_norm_statistics(tmp_path):
    detector = read_source(stock.create_checkpoint(tmp_path / 'a.pth', 'sync_bn')[1]).build()
    before = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
    assert any('neck' in name and 'running_mean' in name for name in before)
    detector.add_classes(['new'])
    sum(tiny.compute_losses(detector, tiny.make_batch([(3,), (3,)])).values()).backward()
    after = detector.state_dict()
    assert [name for name in before if 'running' in name and not torch.equal(before[name], after[name])] == []


def format_mmdet2_config(cfg):
    """The same model in the terms of mmdet 2.0 to 2.4, the oldest in the zoo."""
    model = to_builtin(cfg.model)
    preprocessor = model.pop('data_preprocessor')
    resize = cfg.test_dataloader.dataset.pipeline[1]
    settings = {key: model.pop(key) for key in ('train_cfg', 'test_cfg')}
    model['pretrained'] = model['backbone'].pop('init_cfg')['checkpoint']
    if model['type'] == 'YOLACT':
        del model['mask_head']['with_seg_branch'], settings['train_cfg']['sampler']
        del settings['test_cfg']['mask_thr'], settings['test_cfg']['mask_thr_binary']
        loss = model['mask_head'].pop('loss_segm')
        model['segm_head'] = dict(type='YOLACTSegmHead', num_classes=3, in_channels=16, loss_segm=loss)
        pad = ''
    else:
        for part in (settings['train_cfg']['rpn_proposal'], settings['test_cfg']['rpn']):
            max_per_img = part.pop('max_per_img')
            part.update(
                nms_across_levels=False,
                nms_post=max_per_img,
                max_num=max_per_img,
                nms_thr=part.pop('nms')['iou_threshold'],
            )
        settings['test_cfg']['rcnn']['nms'] = dict(type='nms', iou_thr=0.5)
        model['roi_head']['bbox_roi_extractor']['roi_layer'] = dict(type='RoIAlign', out_size=7, sample_num=0)
        pad = "dict(type='Pad', size_divisor=32),"
    return format_config({'model': model, **settings}) + (
        f"""
data_root = 'data/coco/'
img_norm_cfg = dict(mean={preprocessor['mean']}, std={preprocessor['std']},
    to_rgb={preprocessor['bgr_to_rgb']})
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='MultiScaleFlipAug', img_scale={resize.scale}, flip=False, transforms=[
        dict(type='Resize', keep_ratio={resize.keep_ratio}), dict(type='RandomFlip'),
        dict(type='Normalize', **img_norm_cfg), {pad}
        dict(type='ImageToTensor', keys=['img']), dict(type='Collect', keys=['img'])])]
data = dict(test=dict(type='CocoDataset', ann_file=data_root + 'val.json', pipeline=test_pipeline))
"""
    )


@pytest.mark.parametrize('name', ['caffe_fpn', 'yolact'])
def test_an_mmdet_2_checkpoint_predicts_the_same(name, tmp_path):
    cfg = stock.load_config(name)
    model = stock.build_model(cfg)
    weights = {
        'module.' + key.replace('mask_head.segm_branch.', 'segm_head.'): tensor
        for key, tensor in model.state_dict().items()
        if 'num_batches_tracked' not in key
    }
    meta = {'config': format_mmdet2_config(cfg), 'CLASSES': stock.CLASSES}
    stock.save_checkpoint(tmp_path / 'old.pth', weights, meta, _use_new_zipfile_serialization=False)
    inferencer = Inferencer(tmp_path / 'old.pth')
    assert inferencer.classes == stock.CLASSES
    stock.assert_predicts_as(inferencer, model)


def test_a_file_without_a_usable_config_takes_a_named_one(fpn, tmp_path):
    cfg, model = fpn
    # mmdet 2.0 stored its config files one after another, each under its path.
    meta = {'config': "/home/a/base.py\nmodel = dict(type='MaskRCNN')", 'CLASSES': ('x', 'y', 'z')}
    path = stock.save_checkpoint(tmp_path / 'a.pth', model.state_dict(), meta)
    with pytest.raises(InputError, match=r'no config.*extend_config'):
        read_source(path)
    (tmp_path / 'new.py').write_text(
        f"_base_ = 'mmdet::{stock.MMDET_MODELS['fpn'][0]}'\n"
        + format_config({key: to_builtin(cfg[key]) for key in ('model', 'test_dataloader')})
    )
    (tmp_path / 'old.py').write_text(format_mmdet2_config(cfg))
    for name in ('new.py', 'old.py'):
        inferencer = Inferencer(path, mmdet_config=tmp_path / name)
        assert inferencer.classes == ('x', 'y', 'z')
        stock.assert_predicts_as(inferencer, model)
    with pytest.raises(InputError, match='no mmdet config'):
        read_source(path, 'mmdet::mask_rcnn/absent.py')


def test_a_zoo_file_is_recognized_by_its_name(tmp_path):
    config_name = f'mmdet::{stock.MMDET_MODELS["yolact"][0]}'
    cfg = stock.Config(mmdet_configs.load_named_config(config_name))
    weights = {name: tensor.half() for name, tensor in stock.build_model(cfg).state_dict().items()}
    weights['mask_head.removed_layer.weight'] = torch.ones(1)
    torch.save(weights, tmp_path / 'yolact_r50_1x8_coco_20200908-f38d58df.pth')
    source = read_source(tmp_path / 'yolact_r50_1x8_coco_20200908-f38d58df.pth')
    assert (len(source.scenario.classes), source.scenario.classes[0]) == (80, 'person')
    assert source.test_pipeline[1] == dict(type='Resize', scale=(550, 550), keep_ratio=False)
    assert 'torchvision://' not in repr(source.model_cfg)


@pytest.mark.parametrize(
    ('meta', 'in_config', 'expected'),
    [
        ({'dataset_meta': {'CLASSES': ['b', 'a', '车']}}, None, ('b', 'a', '车')),
        ({'dataset_meta': {'classes': ['b', 'a', 'c']}}, ('a', 'b', 'c'), ('b', 'a', 'c')),
        ({}, ('a', 'b', 'c'), ('a', 'b', 'c')),
        ({'CLASSES': 'cat'}, None, ('cat', 'unused 1', 'unused 2')),
        ({}, None, 'does not say which'),
        ({'CLASSES': list('abcd')}, None, 'does not say which'),
        ({'CLASSES': list('aba')}, None, "2 classes named 'a'"),
    ],
)
def test_class_names(fpn, tmp_path, meta, in_config, expected):
    cfg, model = fpn[0].copy(), fpn[1]
    cfg.test_dataloader = dict(dataset=dict(cfg.test_dataloader.dataset, metainfo=dict(classes=in_config)))
    path = stock.save_checkpoint(
        tmp_path / 'a.pth', model.state_dict(), {'cfg': stock.format_config(cfg), **meta}
    )
    if isinstance(expected, tuple):
        assert read_source(path).scenario.classes == expected
    else:
        with pytest.raises(InputError, match=expected):
            read_source(path)


@pytest.mark.parametrize(
    ('config', 'message'),
    [
        ('faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', 'FasterRCNN. mmcis extends.*Cascade Mask R-CNN'),
        ('panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py', 'PanopticFPN. mmcis extends.*Mask2Former'),
        ('rtmdet/rtmdet_tiny_8xb32-300e_coco.py', 'RTMDet. mmcis extends.*RTMDet-Ins'),
        ('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'weights do not fit.*another shape'),
    ],
)
def test_import_error_says_what_would_work(fpn, tmp_path, config, message):
    torch.save(fpn[1].state_dict(), tmp_path / 'a.pth')
    with pytest.raises(InputError, match=message):
        read_source(tmp_path / 'a.pth', f'mmdet::{config}')


def test_a_url_is_downloaded_once_and_a_corrupt_download_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    content, served = (stock.FORMAT_1 / 'mask_rcnn.pth').read_bytes(), tmp_path / 'latest.pth'
    with ThreadingHTTPServer(
        ('127.0.0.1', 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f'http://127.0.0.1:{server.server_port}/latest.pth'
        try:
            with pytest.raises(InputError, match=r'Cannot download.*404'):
                read_source(url)
            served.write_bytes(content[:1000])
            with pytest.raises(InputError, match=f'{url} is truncated'):
                read_source(url)
            served.write_bytes(content)
            assert read_source(url).step == 1
            served.unlink()
            assert read_source(url).step == 1
        finally:
            server.shutdown()
