"""The frozen DINOv2 encoder that all adapters of a model share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmcis.models.adapters.feature_source import MAX_SCALE
from mmcis.registry import MODELS
from mmcis.utils.errors import InputError

#: Pixels of the scaled image per token.
TOKEN_STRIDE = 16
HEAD_CHANNELS = 64
MAX_TOKENS = 16384


@MODELS.register_module()
class DINOv2Encoder(nn.Module):
    """timm's vision transformer in DINOv2's layout. The defaults are DINOv2-S.

    Args:
        pretrain_grid_size: the side of the position embedding, in tokens.
        out_indices: the blocks whose normalized tokens are concatenated.
        scale: the image is resized by this factor before it is divided into tokens.
        max_tokens: a larger image is resized further, since attention is quadratic in the token count.
    """

    def __init__(
        self,
        *,
        embed_dim: int = 384,
        depth: int = 12,
        patch_size: int = 14,
        pretrain_grid_size: int = 37,
        out_indices: Sequence[int] = (3, 7, 11),
        scale: float = 1.0,
        max_tokens: int = 1024,
    ) -> None:
        # Importing timm takes a second, which models without an encoder need not spend.
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        if not (0 < scale <= MAX_SCALE and 0 < max_tokens <= MAX_TOKENS):
            raise InputError(
                f'An encoder needs 0 < scale <= {MAX_SCALE} and 0 < max_tokens <= {MAX_TOKENS}, but has '
                f'scale={scale} and max_tokens={max_tokens}.'
            )
        self.transformer = VisionTransformer(
            img_size=pretrain_grid_size * patch_size,
            patch_size=patch_size,
            embed_dim=embed_dim,
            depth=depth,
            num_heads=max(embed_dim // HEAD_CHANNELS, 1),
            init_values=1e-5,
            num_classes=0,
            dynamic_img_size=True,
        ).requires_grad_(False)
        self.embed_dim, self.patch_size, self.out_indices = embed_dim, patch_size, list(out_indices)
        self.out_channels = embed_dim * len(out_indices)
        self.scale, self.max_tokens = scale, max_tokens

    def forward(self, images: Tensor, scale: float | None = None) -> Tensor:
        """Map ImageNet-normalized RGB `images` to (images, `out_channels`, rows, columns) tokens."""
        height, width = images.shape[-2:]
        tokens_per_pixel = min(
            (scale or self.scale) / TOKEN_STRIDE, math.sqrt(self.max_tokens / (height * width))
        )
        size = [max(round(side * tokens_per_pixel), 1) * self.patch_size for side in (height, width)]
        resized = functional.interpolate(images, size, mode='bilinear', antialias=2 * size[0] < 1.5 * height)
        layers: Any = self.transformer.forward_intermediates(
            resized, indices=self.out_indices, norm=True, intermediates_only=True
        )
        return torch.cat(layers, dim=1)


def infer_encoder_cfg(weights: Mapping[str, Tensor], source: str) -> dict[str, Any]:
    """Return the config of the `DINOv2Encoder` whose transformer has the state dict `weights`."""
    try:
        embed_dim, _, patch_size, _ = weights['patch_embed.proj.weight'].shape
        depth = sum(name.endswith('.attn.qkv.weight') for name in weights)
        arguments = {
            'embed_dim': embed_dim,
            'depth': depth,
            'patch_size': patch_size,
            'pretrain_grid_size': math.isqrt(weights['pos_embed'].shape[1] - 1),
            'out_indices': sorted({math.ceil(depth * third / 3) - 1 for third in (1, 2, 3)}),
        }
        with torch.device('meta'):
            DINOv2Encoder(**arguments).transformer.load_state_dict(weights, assign=True)  # type: ignore[arg-type]
    except (AttributeError, IndexError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"encoder={source} does not hold DINOv2 weights in timm's layout and without registers, "
            'such as model.safetensors of timm/vit_small_patch14_dinov2.lvd142m.'
        ) from error
    return {'type': DINOv2Encoder.__name__, **arguments}
