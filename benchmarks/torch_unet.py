"""The light U-Net in PyTorch, with the weights of a bioml model."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool3d
from torch.nn.utils import fuse_conv_bn_eval


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    """With `folded`, for inference alone, each batch norm is merged into its convolution."""

    def __init__(self, state: dict[str, np.ndarray], *, folded: bool) -> None:
        super().__init__()

        def tensor(name: str) -> torch.Tensor:
            return torch.tensor(state[name])

        def convolution(weight: torch.Tensor, groups: int = 1) -> nn.Conv3d:
            out, each, size = weight.shape[:3]
            conv = nn.Conv3d(each * groups, out, size, padding=size // 2, groups=groups, bias=False)
            conv.weight.data = weight.contiguous()
            return conv

        def pointwise(name: str) -> nn.Conv3d:
            return convolution(tensor(f"params.{name}.kernel").T[..., None, None, None])

        def normed(conv: nn.Conv3d, name: str) -> list[nn.Module]:
            norm = nn.BatchNorm3d(conv.out_channels)
            norm.weight.data, norm.bias.data = (
                tensor(f"params.{name}.{k}") for k in ("scale", "bias")
            )
            norm.running_mean, norm.running_var = (
                tensor(f"batch_stats.{name}.{k}") for k in ("mean", "var")
            )
            layers = [fuse_conv_bn_eval(conv.eval(), norm.eval())] if folded else [conv, norm]
            return [*layers, nn.ReLU(inplace=True)]

        def unit(n: int) -> list[nn.Module]:
            kernel = tensor(f"params.unit{n}.depthwise").permute(3, 0, 1, 2)[:, None]
            depthwise = normed(convolution(kernel, len(kernel)), f"unit{n}.depthwise_norm")
            return depthwise + normed(pointwise(f"unit{n}.mix"), f"unit{n}.norm")

        self.stages = nn.ModuleList(nn.Sequential(*unit(n), *unit(n + 1)) for n in range(0, 10, 2))
        self.head = pointwise("head")
        self.head.bias = nn.Parameter(tensor("params.head.bias"))
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        full = self.stages[0](volumes)
        half = self.stages[1](max_pool3d(full, 2))
        x = self.stages[2](max_pool3d(half, 2))
        x = self.stages[3](torch.cat([interpolate(x, scale_factor=2), half], 1))
        return self.head(self.stages[4](torch.cat([interpolate(x, scale_factor=2), full], 1)))
