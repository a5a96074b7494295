"""Times each architecture's forward and backward pass alone, on looked-up batches in memory.

python -m benchmarks.architectures mtgr dlrm --shape long --precision bf16
"""

import argparse
import time
from dataclasses import replace
from typing import Any

import torch

from rankline.models.architecture import Architecture, Inputs
from rankline.models.architectures.catalog import ARCHITECTURES, build_architecture
from rankline.models.config import ModelConfig
from rankline.models.embeddings.keys import key_spaces
from rankline.models.encoder import Encoded, Encoder
from rankline.models.padding import run
from rankline.models.precision import autocast, choose_device, uses_bf16
from tests.models.synthetic import make_samples, make_spec


def _columns(prefix: str, categorical: int, numeric: int = 0) -> dict[str, list[str]]:
    return {
        "categorical": [f"{prefix}{n}_id" for n in range(categorical)],
        "numeric": [f"{prefix}{n}" for n in range(numeric)],
    }


def _features(user: tuple[int, int], item: int, context: tuple[int, int]) -> dict[str, Any]:
    return {
        "user": _columns("user", *user),
        "item": _columns("item", item),
        "context": _columns("context", *context) | {"clock": False},
        "cross": [],
        "item_stats": [],
    }


# The features, and the least and most candidates, long tokens and real-time tokens of a sample.
SHAPES: dict[str, tuple[dict[str, Any], list[tuple[int, int]]]] = {
    "long": (_features((2, 0), 2, (1, 12)), [(32, 32), (240, 240), (14, 14)]),
    "ragged": (_features((2, 0), 2, (1, 12)), [(1, 63), (0, 256), (0, 16)]),
    "short": (_features((4, 4), 5, (3, 60)), [(1, 3), (0, 8), (0, 2)]),
    "flat": (_features((0, 0), 0, (26, 13)) | {"history": []}, [(1, 1), (0, 0), (0, 0)]),
    "paper": (_features((2, 0), 2, (1, 12)), [(100, 100), (1000, 1000), (100, 100)]),
}


def prepare(
    config: ModelConfig, shape: str, batch: int, steps: int, device: torch.device
) -> tuple[Architecture, list[Inputs]]:
    """Every batch differs, as in training, where a new shape of a product costs time."""
    features, (candidates, long, realtime) = SHAPES[shape]
    layout = make_spec(**features).layout
    users = max(1, 2 * batch // sum(candidates))
    batches = [
        make_samples(layout, users, seed, candidates=candidates, long=long, realtime=realtime)
        for seed in range(steps)
    ]
    encoder = Encoder.fit(layout, batches[0])
    architecture = build_architecture(config, encoder.schema).to(device)
    return architecture, [_looked_up(architecture, encoder.encode(b), device) for b in batches]


def _looked_up(architecture: Architecture, batch: Encoded, device: torch.device) -> Inputs:
    embedded = {}
    for space in key_spaces(architecture.schema, architecture.lookups):
        request = space.request(batch)
        embedded.update(request.split(0.1 * torch.randn(len(request.keys), space.width)))
    embedded = {name: rows.to(device).requires_grad_() for name, rows in embedded.items()}
    return replace(batch.moved(lambda tensor: tensor.to(device)), embedded=embedded)


def seconds(architecture: Architecture, batches: list[Inputs], bf16: bool) -> float:
    """Processor time on a CPU, so that other work on the machine counts for less."""
    device = batches[0].sample.device
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    start = clock()
    for inputs in batches:
        with autocast(device, bf16):
            output = run(architecture, inputs)
        output.logits.sum().backward()
        for tensor in (*architecture.parameters(), *inputs.embedded.values()):
            tensor.grad = None
    if device.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--shape", choices=SHAPES, default="long")
    parser.add_argument("--size", default="small")
    parser.add_argument("--batch", type=int, default=1024, help="candidates in a step")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    device = choose_device(flags.device)
    bf16 = uses_bf16(flags.precision, device)
    print(f"{flags.shape}, {flags.size}, {'bf16' if bf16 else 'fp32'}, {device}, one thread")
    for name in flags.models:
        config = ModelConfig(name=name, size=flags.size)
        architecture, batches = prepare(config, flags.shape, flags.batch, 2 * flags.steps, device)
        seconds(architecture, batches[: flags.steps], bf16)
        timed = batches[flags.steps :]
        rate = sum(len(inputs.sample) for inputs in timed) / seconds(architecture, timed, bf16)
        print(f"{name:<16}{rate:>10,.0f} candidates a second")


if __name__ == "__main__":
    main()
