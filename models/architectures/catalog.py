"""The table of model names, and the way from a `model` section to an architecture.

Importing this does not import PyTorch: an architecture's file is loaded when it is asked for.
"""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ...features.errors import UsageError
from ...features.hints import closest, keys_at
from ...features.section import Section

if TYPE_CHECKING:
    from ..architecture import Architecture, Schema
    from ..config import ModelConfig

# Each name is also the file in this folder that holds the class.
ARCHITECTURES = {
    "mtgr": "MTGR",
    "dlrm": "DLRM",
    "wukong": "Wukong",
    "memonet": "MemoNet",
    "multi_embedding": "MultiEmbedding",
    "user_tower": "UserTower",
    "moe": "MoE",
    "dnn": "DNN",
    "dcn_v2": "DCNv2",
    "ipnn": "IPNN",
    "nfwfm": "NFwFM",
    "gwpfm": "GwPFM",
    "xdeepfm": "XDeepFM",
    "final_mlp": "FinalMLP",
    "masknet": "MaskNet",
    "fibinet": "FiBiNet",
    "deepfm": "DeepFM",
    "wide_deep": "WideDeep",
}


class OptionError(UsageError):
    """A mistake in the `model` section. `keys` leads to it from the top of the project file."""

    def __init__(self, message: str, keys: tuple[str | int, ...] = ("model",)) -> None:
        super().__init__(message)
        self.keys = keys


def build_architecture(
    config: "ModelConfig", schema: "Schema", source: str | None = None
) -> "Architecture":
    """A freshly initialised architecture. `source` is the text of the user's own file, if any."""
    return architecture_class(config.name, source)(schema, check_model(config, source))


def check_model(config: "ModelConfig", source: str | None = None) -> Section:
    """The architecture's options, with its size and defaults filled in. Raises `OptionError`."""
    return resolve_options(config.name, config.size, config.options, source)


def architecture_class(name: str, source: str | None = None) -> type["Architecture"]:
    """The built-in class of that name, or else the one that `source` defines."""
    from ..architecture import Architecture

    if name in ARCHITECTURES:
        found = getattr(import_module(f".{name}", __package__), ARCHITECTURES[name])
    else:
        found = getattr(_module_of(source or ""), name, None)
    if not (isinstance(found, type) and issubclass(found, Architecture)):
        raise OptionError(
            f'model.name: model.file defines no subclass of Architecture called "{name}".\n'
            "Set model.name to the name of the class.",
            ("model", "name"),
        )
    return found


def resolve_options(
    name: str, size: str, written: Mapping[str, Any], source: str | None = None
) -> Section:
    """The options that `size` stands for, overridden by the written ones, and checked."""
    kind = architecture_class(name, source)
    if kind.sizes and size not in kind.sizes:
        raise OptionError(
            f'model.size: {name} has no size "{size}". Choose from {", ".join(kind.sizes)}.',
            ("model", "size"),
        )
    try:
        return kind.Options.model_validate({**kind.sizes.get(size, {}), **written})
    except ValidationError as error:
        problem = error.errors()[0]
        keys = ("model", *problem["loc"])
        if problem["type"] == "extra_forbidden":
            valid = keys_at(kind.Options, problem["loc"][:-1])
            meant = closest(str(keys[-1]), [*valid, "name", "size", "file"])
            hint = f'Did you mean "{meant}"? ' if meant else ""
            reason = f"{name} has no such option. {hint}It takes: {', '.join(valid) or 'none'}"
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            reason += f", not {problem['input']!r}" if problem["type"] != "value_error" else ""
        raise OptionError(f"{'.'.join(map(str, keys))}: {reason}.", keys) from None


@cache
def _module_of(source: str) -> ModuleType:
    """Runs a user's file from its text, which travels to workers and into bundles."""
    module = ModuleType(f"rankline_model_{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    filename = f"<{module.__name__}>"
    # Dataclasses and pydantic look the module up by name, and tracebacks look up its lines.
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    try:
        exec(compile(source, filename, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == filename]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise OptionError(
            f"model.file, line {line}: {type(error).__name__}: {error}\n"
            "The file must run on its own, importing only installed packages.",
            ("model", "file"),
        ) from error
    return module
