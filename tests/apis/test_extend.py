import json
import shutil

import numpy as np
import pytest
import tiny
import tiny_retain
import tiny_yolact
from fixtures import stock
from PIL import Image

from mmcis.apis import extend, extension_config
from mmcis.apis.extend import plan_extension
from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.config import load_config
from mmcis.datasets.bit_depth import get_bit_depth
from mmcis.engine.dataloader import build_train_dataloader
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.plan import build_plan
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.summary import format_plan
from mmcis.engine.testing import build_evaluator, evaluate_checkpoint
from mmcis.evaluation.results import read_results
from mmcis.evaluation.tables import format_results_table
from mmcis.utils.errors import InputError

MASK_RCNN, YOLACT = stock.FORMAT_1 / 'mask_rcnn.pth', stock.FORMAT_1 / 'yolact.pth'
OLD_CLASSES = ['circle', 'square', 'triangle', 'diamond']
SHORT_RUN_OPTIONS = {'scenario.max_iters': 2, 'log_level': 'WARNING', 'default_hooks.report.images': 0}


def write_annotations(directory, names, part='train'):
    """Write the shapes' annotations with only `names` labeled, numbered from 0 in that order."""
    coco = json.loads((tiny.get_shapes_dataset() / f'{part}.json').read_text())
    ids = {item['id']: names.index(item['name']) for item in coco['categories'] if item['name'] in names}
    coco['categories'] = [dict(id=index, name=name) for index, name in enumerate(names)]
    coco['annotations'] = [
        dict(item, category_id=ids[item['category_id']])
        for item in coco['annotations']
        if item['category_id'] in ids
    ]
    path = directory / f'{part}_{"_".join(names)}.json'
    path.write_text(json.dumps(coco))
    return path


def build_config_extension(directory, source, names, val=None, method='ykd', **options):
    """A shipped config that is independent of the source's architecture."""
    options |= {
        'train_dataloader.dataset.ann_file': str(write_annotations(directory, names)),
        'scenario.extend': str(source),
    }
    if val:
        options['val_dataloader.dataset.ann_file'] = str(write_annotations(directory, val, 'val'))
    cfg = tiny.build_config(
        directory / names[0], tiny.CONFIGS / f'{method}/{method}_carparts_12-6.py', **options
    )
    del cfg.scenario['split']
    cfg.scenario.max_iters = 2
    return cfg


def build_command_extension(directory, source, names, options=None, **arguments):
    arguments = {
        'work_dir': directory / names[0],
        'encoder': None if 'method' in arguments else tiny_retain.get_encoder_file(),
        'cfg_options': SHORT_RUN_OPTIONS | (options or {}),
        **arguments,
    }
    return extension_config(
        source, write_annotations(directory, names), tiny.get_shapes_dataset() / 'train', **arguments
    )


def run_config(cfg):
    runner = ScenarioRunner.from_cfg(cfg)
    runner.train()
    return runner.work_directory.path, read_results(runner.work_directory.results_path)['steps']


def test_successive_extensions_with_different_methods(tmp_path):
    source = shutil.copy(MASK_RCNN, tmp_path)
    first, records = run_config(build_config_extension(tmp_path, source, ['star'], method='mma'))
    assert [path.name for path in first.glob('*.pth')] == ['step_2.pth']
    assert [(record['step'], record['classes']) for record in records] == [
        (1, OLD_CLASSES[2:]),
        (2, ['star']),
    ]
    # The source has the same AP as under the config that it was trained with.
    reference = evaluate_checkpoint(tiny.build_config(tmp_path / 'reference'), source)['steps'][0]
    assert records[0]['per_class'] == reference['per_class'] and reference['segm_mAP']['base'] > 0.1

    second, records = run_config(
        build_config_extension(tmp_path, first / 'step_2.pth', ['cross'], ['cross', 'circle'], 'retain')
    )
    model = StepCheckpoint.load(second / 'step_3.pth')
    assert model.scenario.steps == (tuple(OLD_CLASSES[:2]), tuple(OLD_CLASSES[2:]), ('star',), ('cross',))
    assert model.test_pipeline == StepCheckpoint.load(source).test_pipeline
    last = records[-1]
    assert [name for name, ap in last['per_class'].items() if ap is not None] == ['circle', 'cross']
    assert (
        last['segm_mAP']['base'] == last['per_class']['circle'] and last['segm_mAP']['intermediate'] is None
    )
    assert (
        'not evaluated' in format_results_table(records)
        and 'not evaluated' in (second / 'report.html').read_text()
    )
    # `retain` leaves the old classes as they were.
    assert list(last['agreement']) == [*OLD_CLASSES, 'star'] and 'agreement' not in records[0]
    assert {ap for ap in last['agreement'].values() if ap is not None} == {1.0}
    assert (tmp_path / MASK_RCNN.name).read_bytes() == MASK_RCNN.read_bytes()

    with pytest.raises(InputError, match="can be retain, independent; not 'ykd'"):
        build_command_extension(tmp_path, second / 'step_3.pth', ['star'], method='ykd')
    with pytest.raises(InputError, match='adds no class'):
        build_command_extension(tmp_path, second / 'step_3.pth', ['star'])
    with pytest.raises(InputError, match="another run's results"):
        run_config(build_config_extension(tmp_path, first / 'step_2.pth', ['star', 'cross']))


def test_agreement_falls_when_old_classes_are_forgotten(tmp_path):
    options = {'scenario.max_iters': 25, 'schedule.increment.lr': 0.02}
    cfg = build_command_extension(tmp_path, MASK_RCNN, ['star'], options, method='finetune')
    last = read_results(extend(cfg).with_name('results.json'))['steps'][-1]
    assert last['segm_mAP']['base'] is None
    assert max(ap for ap in last['agreement'].values() if ap is not None) < 0.5


def test_known_classes_in_the_new_file_keep_their_label_and_their_step(tmp_path, monkeypatch):
    trained_labels, run_iter = set(), PhaseLoop.run_iter

    def record_labels(loop, batch):
        samples = batch['data_samples']
        trained_labels.update(label for sample in samples for label in sample.gt_instances.labels.tolist())
        run_iter(loop, batch)

    monkeypatch.setattr(PhaseLoop, 'run_iter', record_labels)
    model = extend(
        build_command_extension(tmp_path, MASK_RCNN, ['star', 'diamond', 'square'], {'scenario.max_iters': 6})
    )
    assert trained_labels == {1, 3, 4}
    assert StepCheckpoint.load(model).scenario.steps[1:] == (('triangle', 'diamond'), ('star',))


@pytest.mark.parametrize('name', ['fpn', 'yolact'])
def test_extend_mmdet_checkpoint(name, tmp_path):
    _, path = stock.create_checkpoint(tmp_path / 'epoch_1.pth', name)
    options = {'val_dataloader.dataset.indices': 8, 'train_dataloader.dataset.indices': 8}
    cfg = build_command_extension(tmp_path, path, ['star', 'cross'], options, method='retain', encoder='none')
    model = extend(cfg)
    checkpoint = StepCheckpoint.load(model)
    assert (model.name, checkpoint.scenario.steps) == ('step_1.pth', (stock.CLASSES, ('star', 'cross')))
    assert checkpoint.test_pipeline == read_source(path).test_pipeline
    assert list(map(len, checkpoint.model_cfg['label_map'])) == [3, 2]

    # The config that it wrote describes the same run, or resuming would be rejected.
    stored_cfg = load_config(model.with_name('extend_config.py'), {'resume': True})
    assert len(run_config(stored_cfg)[1]) == 2
    before = model.with_name('extend_config.py').read_bytes()
    with pytest.raises(InputError, match='--resume'):
        extend(build_command_extension(tmp_path, path, ['star'], method='retain', encoder='none'))
    assert model.with_name('extend_config.py').read_bytes() == before


def test_schedule_scales_with_data_and_model(tmp_path):
    def plan_without_limit(source, names, **arguments):
        return build_plan(
            build_command_extension(tmp_path, source, names, {'scenario.max_iters': None}, **arguments)
        )

    plan = plan_without_limit(MASK_RCNN, ['star'], holdout=0.25)
    assert (len(plan.train.images), len(plan.val.images)) == (18, 6)
    assert not {image.path for image in plan.train.images} & {image.path for image in plan.val.images}
    num_images = sum('star' in image.get_class_names() for image in plan.train.images)
    assert [phase.iters for phase in plan.phases] == [round(150 + 50 + 1.5 * num_images)]

    coco = json.loads(write_annotations(tmp_path, ['star']).read_text())
    star, image = coco['annotations'][0], coco['images'][0]
    coco['images'] = [dict(image, id=n) for n in range(400)]
    coco['annotations'] = [dict(star, id=n, image_id=n) for n in range(400)]
    (tmp_path / 'many.json').write_text(json.dumps(coco))
    wide = StepCheckpoint.load(MASK_RCNN)
    wide.model_cfg['neck']['out_channels'] = 256
    wide.save(tmp_path / 'wide.pth')
    val = dict(
        val_annotations=tiny.get_shapes_dataset() / 'val.json', val_images=tiny.get_shapes_dataset() / 'val'
    )
    small, large = (
        extension_config(
            source,
            tmp_path / 'many.json',
            tiny.get_shapes_dataset() / 'train',
            **val,
            flip=flip,
            method='ykd',
        )
        for source, flip in ((MASK_RCNN, False), (tmp_path / 'wide.pth', True))
    )
    assert small.schedule.increment.iters == 4 * 400 / 2
    assert small.schedule.increment.lr > large.schedule.increment.lr == pytest.approx(1e-4)
    assert ['RandomFlip' in repr(cfg.train_dataloader) for cfg in (small, large)] == [False, True]
    plan = plan_without_limit(YOLACT, ['star'], method='multi_teacher')
    assert [phase.name for phase in plan.phases] == ['expert', 'increment']


@pytest.mark.parametrize(('keep', 'size'), [(True, 128), (False, 320)])
def test_checkpoint_scale_applies_unless_disabled(tmp_path, keep, size):
    cfg = build_config_extension(tmp_path, MASK_RCNN, ['star'], keep_checkpoint_scale=keep)
    original = repr(cfg)
    planned_cfg = build_plan(cfg).cfg
    datasets = (planned_cfg.train_dataloader.dataset, planned_cfg.val_dataloader.dataset)
    pipelines = [dataset.pipeline for dataset in datasets]
    pipelines.append(build_evaluator(cfg, StepCheckpoint.load(MASK_RCNN)).loader_cfg['dataset']['pipeline'])
    assert [step['scale'] for pipeline in pipelines for step in pipeline if 'scale' in step] == [
        (size, size)
    ] * 3
    assert repr(cfg) == original


def test_model_settings_come_from_checkpoint_unless_overridden(tmp_path):
    saved = StepCheckpoint.load(MASK_RCNN).model_cfg
    plan = build_plan(
        build_config_extension(tmp_path, MASK_RCNN, ['star'], model__test_cfg__rcnn__max_per_img=7)
    )
    assert plan.source.model_cfg['train_cfg'] == saved['train_cfg']
    assert plan.source.model_cfg['test_cfg']['rcnn'] == saved['test_cfg']['rcnn'] | {'max_per_img': 7}
    plan = build_plan(
        build_command_extension(tmp_path, MASK_RCNN, ['star'], {'model.test_cfg.rcnn.max_per_img': 7})
    )
    assert plan.source.model_cfg['test_cfg']['rcnn']['max_per_img'] == 7
    with pytest.raises(InputError, match='comes from the checkpoint'):
        build_command_extension(tmp_path, MASK_RCNN, ['star'], {'model.backbone.depth': 50})


def test_method_for_another_architecture_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r'holds a YOLACT.*multi_teacher'):
        build_plan(build_config_extension(tmp_path, YOLACT, ['star']))
    with pytest.raises(InputError, match='holds a Mask R-CNN'):
        build_plan(tiny.build_config(tmp_path, tiny_yolact.MULTI_TEACHER, scenario__extend=str(MASK_RCNN)))
    with pytest.raises(InputError, match='YOLACT, so --method can be multi_teacher, retain, finetune'):
        build_command_extension(tmp_path, YOLACT, ['star'], method='ykd')
    with pytest.raises(InputError, match=r"Mask R-CNN, so --method can be .*mma.*not 'multi_teacher'"):
        build_command_extension(tmp_path, MASK_RCNN, ['star'], method='multi_teacher')


def test_pipeline_that_checkpoint_cannot_store_is_rejected(tmp_path):
    cfg = tiny.build_config(tmp_path)
    cfg.val_dataloader.dataset.pipeline.insert(1, dict(type='RandomFlip', prob=1.0))
    with pytest.raises(InputError, match=r'val_dataloader.*RandomFlip'):
        build_plan(cfg)


def test_holdout_file_lists_the_validation_images(tmp_path):
    cfg = build_command_extension(tmp_path, MASK_RCNN, ['star'], holdout=0.25)
    plan = build_plan(cfg)
    names = json.loads(extend(cfg).with_name('holdout.json').read_text())
    assert len(names) == 6
    assert [str(tiny.get_shapes_dataset() / 'train' / name) for name in names] == [
        image.path for image in plan.val.images
    ]


def test_zero_holdout_trains_on_every_image(tmp_path):
    cfg = build_command_extension(tmp_path, MASK_RCNN, ['star'], holdout=0)
    assert len(plan_extension(cfg).train.images) == 24
    model_path = extend(cfg)
    assert StepCheckpoint.load(model_path).scenario.steps[-1] == ('star',)
    assert not model_path.with_name('holdout.json').exists()
    records = read_results(model_path.with_name('results.json'))['steps']
    assert {ap for record in records for ap in record['per_class'].values()} == {None}


def test_validation_names_that_resolve_to_training_images_are_rejected(tmp_path):
    val_path = write_annotations(tmp_path, ['star'], 'val')
    with pytest.raises(InputError, match=r'needs --val-images.*would be the training image'):
        build_command_extension(tmp_path, MASK_RCNN, ['star'], val_annotations=val_path)
    assert build_plan(
        build_command_extension(
            tmp_path, MASK_RCNN, ['star'], val_annotations=val_path, allow_val_overlap=True
        )
    )
    shutil.copytree(tiny.get_shapes_dataset() / 'val', tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match=r'needs --val-images.*could be'):
        build_command_extension(
            tmp_path, MASK_RCNN, ['star'], val_annotations=val_path, allow_val_overlap=True
        )


def test_negative_images_are_trained_on_and_counted_with_crowds(tmp_path):
    cfg = build_command_extension(
        tmp_path, MASK_RCNN, ['star'], {'scenario.max_iters': 200}, holdout=0, crowds='regions'
    )
    path = tmp_path / 'train_star.json'
    coco = json.loads(path.read_text())
    coco['annotations'][0]['iscrowd'] = 1
    path.write_text(json.dumps(coco))
    plan = build_plan(cfg)
    num_negatives = 24 - len({annotation['image_id'] for annotation in coco['annotations']})
    assert f'{num_negatives} images without annotations, trained on' in format_plan(plan)
    assert 'Ignored regions: 1 x' in format_plan(plan)
    loader = build_train_dataloader(plan, plan.phases[0], plan.scenario.classes)
    sizes = [len(sample.gt_instances) for batch in loader for sample in batch['data_samples']]
    assert sizes.count(0) / len(sizes) == pytest.approx(0.1, abs=0.04)


def write_deep_images(directory, name, bit_depth):
    """Write the shapes' training set as 16-bit PNG files that use `bit_depth` bits."""
    directory.mkdir()
    path = write_annotations(directory, [name])
    coco = json.loads(path.read_text())
    for image in coco['images']:
        pixels = np.array(Image.open(tiny.get_shapes_dataset() / 'train' / image['file_name']).convert('L'))
        image['file_name'] += '.png'
        Image.fromarray(pixels.astype(np.uint16) << (bit_depth - 8)).save(directory / image['file_name'])
    path.write_text(json.dumps(coco))
    return path


def test_bit_depth_is_recorded_and_never_changed_silently(tmp_path):
    annotations = write_deep_images(tmp_path / 'twelve', 'star', 12)
    model_path = extend(
        extension_config(
            MASK_RCNN, annotations, encoder='none', work_dir=tmp_path / 'run', cfg_options=SHORT_RUN_OPTIONS
        )
    )
    assert get_bit_depth(StepCheckpoint.load(model_path).test_pipeline) == 12

    def plan_bit_depths(cfg):
        cfg = build_plan(cfg).cfg
        return {get_bit_depth(cfg[key].dataset.pipeline) for key in ('train_dataloader', 'val_dataloader')}

    assert plan_bit_depths(build_command_extension(tmp_path, model_path, ['cross'])) == {12}
    annotations = write_deep_images(tmp_path / 'sixteen', 'cross', 16)
    with pytest.raises(InputError, match=r'bit_depth=12.*use 16 bits.*--bit-depth'):
        plan_bit_depths(extension_config(model_path, annotations))
    assert plan_bit_depths(extension_config(model_path, annotations, bit_depth=16)) == {16}


def test_objects_that_resize_to_nothing_are_rejected(tmp_path):
    resize = {
        f'{key}.dataset.pipeline.{index}.scale': (2, 2)
        for key, index in (('train_dataloader', 2), ('val_dataloader', 1))
    }
    with pytest.raises(InputError, match='empty after resizing'):
        build_plan(build_command_extension(tmp_path, MASK_RCNN, ['star'], resize))
