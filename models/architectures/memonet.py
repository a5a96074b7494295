"""MemoNet (arXiv 2211.01334): a DNN on the fields and on what HCNet remembers of their crosses."""

from .dnn import Deep
from .flat import Flat
from .flat_options import FlatOptions, HCNetOptions, flat_sizes
from .layers import Layers


class MemoNetOptions(FlatOptions):
    hcnet: HCNetOptions | None = HCNetOptions()
    hidden: Layers = (400, 400)


class MemoNet(Flat):
    Options = MemoNetOptions
    sizes = flat_sizes()
    interaction_class = Deep
    is_expert = False
