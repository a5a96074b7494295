"""Runs the GPU tests, then times MTGR on the card. It needs no Ray, and no install of Rankline.

    python -m benchmarks.gpu

`--device cpu --size tiny --history 32 --rows 2048` rehearses it without a card.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TESTS = [f"tests/models/test_{name}.py" for name in ("gpu", "sparse_kernels", "attention")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options, rest = parser.parse_known_args()
    import torch

    if options.device == "cuda" and not torch.cuda.is_available():
        print("PyTorch finds no CUDA device. Run this where there is one.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as directory:
        # Under this link the five packages import by their installed names.
        Path(directory, "rankline").symlink_to(CHECKOUT)
        paths = filter(None, [directory, os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        commands = [
            # The shared fixtures are left out because they are Ray's.
            ["pytest", "-q", "--noconftest", "-m", "gpu", *TESTS],
            ["benchmarks.gpu_speed", "--device", options.device, *rest],
        ]
        return max(
            abs(subprocess.call([sys.executable, "-m", *command], cwd=CHECKOUT, env=environment))
            for command in commands
        )


if __name__ == "__main__":
    sys.exit(main())
