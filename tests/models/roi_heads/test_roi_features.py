import pytest
import tiny
import torch

from mmcis.models.roi_heads import roi_features
from mmcis.models.roi_heads.roi_outputs import RoIOutputs


@pytest.mark.parametrize('norm_eval', [True, False])
@pytest.mark.parametrize('indices', [[], [6], [0, 1, 2, 6], [3, 4]])
def test_chunked_res5_equals_mmdet(norm_eval, indices, monkeypatch):
    monkeypatch.setattr(roi_features, 'CPU_CHUNK_SIZE', 3)
    path = tiny.CONFIGS / 'ykd/ykd_voc_10-2.py'
    head = tiny.build_model(path, model__roi_head__shared_head__norm_eval=norm_eval).train().roi_head
    feats = [torch.randn(1, 1024, 6, 6)]
    for norm in head.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.bias.data.normal_()
    # Most of them extend beyond the map.
    rois = torch.tensor([[0, 5.0 * n, 3, 60 + 20 * n, 70 + 9 * n] for n in range(7)])
    indices = torch.tensor(indices, dtype=torch.long)
    with torch.no_grad():
        actual, expected = (
            RoIOutputs(roi_features.RoIFeatures(head, feats), rois),
            head._bbox_forward(feats, rois),
        )
        torch.testing.assert_close(
            (actual.logits, actual.compute_mask_logits(indices)),
            (expected['cls_score'], head.mask_head(expected['bbox_feats'])[indices]),
            atol=1e-3,
            rtol=1e-3,
        )
