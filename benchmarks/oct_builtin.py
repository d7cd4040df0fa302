"""Make builtin:oct's weights: the mean of those of oct/best and of its fine-tuning by oct/tune.

    python -m benchmarks.oct_builtin BEST_RUN TUNE_RUN OUT

The first run is surer on usual scans, and the second bears other scanners. Their mean keeps most
of both (Wortsman et al., 2022). OUT is a model folder.
"""

import argparse
import shutil
from pathlib import Path

from safetensors.numpy import load_file, save_file

_STATE = "state.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("best", "tune", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    before, after = (load_file(run / "model" / _STATE) for run in (args.best, args.tune))
    mean = {name: ((before[name] + own) / 2).astype(own.dtype) for name, own in after.items()}
    shutil.copytree(args.tune / "model", args.out)
    save_file(mean, args.out / _STATE)


if __name__ == "__main__":
    main()
