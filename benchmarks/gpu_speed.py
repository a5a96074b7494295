"""MTGR's training speed with its own attention kernel, and with masked PyTorch attention."""

import argparse
import time
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from benchmarks.training_step import run, sequence_units, steady_speed
from rankline.features.arrays import Ints
from rankline.models.architectures import mtgr
from rankline.models.architectures.catalog import check_model
from rankline.models.attention.prefixes import Prefixes
from rankline.models.config import ModelConfig
from rankline.models.training.config import TrainConfig

CANDIDATES = 32


class MaskedAttention:
    """The usual way: a whole masked square of scores for each sample. Samples are equally long."""

    def __init__(self, prefixes: Prefixes, kernel: object, device: torch.device) -> None:
        def by_sample(sample: Ints) -> Ints:
            sizes = np.bincount(sample)
            return np.argsort(sample, kind="stable").reshape(len(sizes), sizes.max())

        queries, keys = by_sample(prefixes.query_sample), by_sample(prefixes.key_sample)
        self.queries, self.keys = (torch.tensor(rows, device=device) for rows in (queries, keys))
        self.back = self.queries.ravel().argsort()
        position = torch.tensor(prefixes.key_position[keys], device=device)[:, None]
        visible = torch.tensor(prefixes.visible[queries], device=device)[:, :, None]
        own = self.queries + (keys.size - queries.size)
        own[self.queries < queries.size - prefixes.own] = -1
        mask = (position >= 0) & (position < visible) | (own[:, :, None] == self.keys[:, None])
        self.mask, self.count = mask[:, None], mask.sum(2).clamp(min=1)[:, None, :, None]

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in (q[self.queries], k[self.keys], v[self.keys]))
        mixed = (silu(q @ k.mT) * self.mask) @ v / self.count
        return mixed.transpose(1, 2).flatten(0, 1)[self.back]


def ceiling(device: torch.device) -> float:
    """Measured bf16 operations a second in a large matrix product."""
    size = 8192 if device.type == "cuda" else 512
    matrix, best = torch.randn(size, size, device=device, dtype=torch.bfloat16), float("inf")
    for _ in range(20):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def operations_per_candidate(options: mtgr.MTGROptions, history: int) -> float:
    """The blocks' matrix products that the result needs, forward and backward."""
    width, tokens = options.width, history + CANDIDATES

    def layer(queries: int) -> int:
        return 2 * width * (width * (2 * tokens + 3 * queries) + 2 * queries * history)

    return 3 * ((options.layers - 1) * layer(tokens) + layer(CANDIDATES)) / CANDIDATES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="paper-small")
    parser.add_argument("--history", type=int, default=1000)
    parser.add_argument("--users", type=int, default=96, help="in a batch")
    parser.add_argument("--rows", type=int, default=300_000)
    options = parser.parse_args()
    device, model = torch.device(options.device), ModelConfig(name="mtgr", size=options.size)
    spec, units = sequence_units(options.rows, options.history)
    config = TrainConfig(batch_size=options.users * CANDIDATES, shuffle_memory=4 << 30)

    job = (spec, model, config, units)
    own = run(*job, device=device, precision="bf16")
    with patch.object(mtgr, "PointwiseAttention", MaskedAttention):
        masked = run(*job, device=device, precision="bf16")

    shape, peak = mtgr.MTGROptions.model_validate(check_model(model)), ceiling(device)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{card}, PyTorch {torch.__version__}, bf16 ceiling {peak / 1e12:.2f} TFLOP/s")
    for name, summary in (("Rankline", own), ("masked attention", masked)):
        speed = steady_speed(summary)
        share = speed * operations_per_candidate(shape, options.history) / peak
        loss = summary.curve[-1].loss
        print(
            f"{name}: {speed:,.0f} candidates/s, {share:.0%} of the ceiling, last loss {loss:.4f}"
        )
    print(f"ratio {steady_speed(own) / steady_speed(masked):.2f}")


if __name__ == "__main__":
    main()
