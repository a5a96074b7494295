"""xDeepFM: Wide&Deep plus a compressed interaction network (CIN).

Shapes: C candidates, F fields, H a layer's maps, J those of the layer before, D width.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .dnn import Deep
from .flat import Flat
from .flat_options import flat_sizes
from .layers import Count, Layers, at_most, normal
from .rows import Rows, Shape
from .wide_deep import WideDeepOptions


class XDeepFMOptions(WideDeepOptions):
    maps: Layers = (16, 16)
    """How many feature maps each CIN layer has."""
    max_fields: Count = 48
    """More fields than this are mixed down to this many for the CIN."""


class CIN(nn.Module):
    def __init__(self, fields: int, maps: Sequence[int]) -> None:
        super().__init__()
        self.weights_HFJ = nn.ParameterList(
            normal(after, fields, before, inputs=fields * before)
            for before, after in pairwise((fields, *maps))
        )
        self.biases_H = nn.ParameterList(torch.zeros(count) for count in maps)

    def forward(self, x_CFD: Tensor) -> list[Tensor]:
        """Each layer's [C, D, H]."""
        x_CDF = x_CFD.mT.contiguous()
        layers = [x_CDF]
        for weight_HFJ, bias_H in zip(self.weights_HFJ, self.biases_H, strict=True):
            # Summing over J first is a matrix product, and never forms the F by J pairs.
            mixed_CDHF = linear(layers[-1], weight_HFJ.flatten(0, 1)).unflatten(
                2, weight_HFJ.shape[:2]
            )
            layers.append((mixed_CDHF * x_CDF[:, :, None]).sum(-1) + bias_H.to(mixed_CDHF.dtype))
        return layers[1:]


class DeepAndCIN(Deep):
    def __init__(self, shape: Shape, options: XDeepFMOptions) -> None:
        super().__init__(shape, options)
        self.limit, fields = at_most(shape.fields, options.max_fields)
        self.cin = CIN(fields, options.maps)
        self.outputs += sum(options.maps)

    def forward(self, rows: Rows) -> Tensor:
        pooled = [layer_CDH.sum(1) for layer_CDH in self.cin(self.limit(rows.whole()))]
        return torch.cat([super().forward(rows), *pooled], 1)


class XDeepFM(Flat):
    Options = XDeepFMOptions
    sizes = flat_sizes(
        tiny={"maps": (4, 4), "max_fields": 24},
        medium={"maps": (32, 32)},
        large={"maps": (64, 64, 64)},
    )
    interaction_class = DeepAndCIN
