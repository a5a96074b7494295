"""Wide&Deep: a DNN plus a linear model. `features.id_crosses` gives it hand-picked crosses."""

from .dnn import Deep
from .flat import Flat
from .flat_options import FlatOptions


class WideDeepOptions(FlatOptions):
    first_order: bool = True


class WideDeep(Flat):
    Options = WideDeepOptions
    interaction_class = Deep
