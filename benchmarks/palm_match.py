"""3000 x 3000 elastic comparisons of orientation codes, each over 121 shifts of 16 blocks.

The two NumPy peers get the blocks' agreement from packed bits and from matrix products.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import Benchmark, to_host

CODES, REACH, STIFFNESS = 3000, 5, 4
MOVES = 2 * REACH + 1


def codes() -> np.ndarray:
    """Probes and gallery."""
    return np.random.default_rng(0).integers(15, 32, (2, CODES, 32, 32), np.uint8)


def ours() -> Callable[[], Any]:
    from bioml.jobs.match.comparisons import compare
    from bioml.modalities.palm.config import PalmConfig
    from bioml.modalities.palm.recipes import make_acquisition, make_recipe

    config = PalmConfig(features="code")
    comparison = make_recipe(config, make_acquisition(config)).comparison
    assert comparison
    probes, gallery = codes()[:, :, None]
    return lambda: compare(comparison, list(probes), list(gallery))


def moved_blocks(probe: np.ndarray) -> np.ndarray:
    """The probe's cells under each gallery block at each shift: (16, 121, 64)."""
    moved = sliding_window_view(np.pad(probe, REACH), (32, 32)).reshape(-1, 32, 32)
    return blocks(moved)


def blocks(code: np.ndarray) -> np.ndarray:
    return code.reshape(-1, 4, 8, 4, 8).transpose(1, 3, 0, 2, 4).reshape(16, -1, 64)


def best_alignment(agreement: Any, maximum: Callable[..., Any] = np.maximum) -> Any:
    """From (..., 16, 121, n) to the last level's (..., shifts, n). It serves PyTorch too."""
    *batch, _, _, count = agreement.shape
    level = agreement.reshape(*batch, 4, 4, MOVES, MOVES, count)
    for cost in (STIFFNESS, 2 * STIFFNESS):
        rows = maximum(level[..., :-2, :, :], level[..., 2:, :, :])
        rows -= cost
        maximum(rows, level[..., 1:-1, :, :], out=rows)
        level = maximum(rows[..., :-2, :], rows[..., 2:, :])
        level -= cost
        maximum(level, rows[..., 1:-1, :], out=level)
        level = level[..., ::2, :, :, :, :] + level[..., 1::2, :, :, :, :]
        level = level[..., ::2, :, :, :] + level[..., 1::2, :, :, :]
    return level.reshape(*batch, -1, count)


def each_probe(match: Callable[[np.ndarray], np.ndarray], probes: np.ndarray) -> np.ndarray:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.stack(list(pool.map(match, probes))) / np.float32(4096)


def numpy_bits() -> Callable[[], Any]:
    probes, gallery = codes()

    def pack(cells: np.ndarray) -> np.ndarray:
        pairs = np.ascontiguousarray(cells[..., ::2] | cells[..., 1::2] << 4)
        return pairs.view(np.uint64).transpose(0, 2, 1)

    def match(words: np.ndarray, probe: np.ndarray) -> np.ndarray:
        cells = moved_blocks(probe)
        bits, mask = pack(cells & 15)[..., None], pack((cells >> 4) * np.uint8(15))[..., None]
        compared = np.bitwise_count(mask).sum(axis=1, dtype=np.int16)
        full = (mask == np.iinfo(np.uint64).max).all(axis=(2, 3))
        agreement = np.empty((16, MOVES**2, len(gallery)), np.int16)
        differing = np.empty((11, len(gallery)), np.uint64)  # small enough for the cache
        counts = np.empty((4, *differing.shape), np.uint8)
        for block, start in np.ndindex(16, MOVES):
            moves = slice(start * MOVES, (start + 1) * MOVES)
            for word in range(4):
                np.bitwise_xor(bits[block, word, moves], words[block, word], out=differing)
                if not full[block, word]:
                    differing &= mask[block, word, moves]
                np.bitwise_count(differing, out=counts[word])
            counts[0] += counts[1]
            counts[2] += counts[3]
            wrong = np.add(counts[0], counts[2], dtype=np.int16)
            np.subtract(compared[block, moves], wrong + wrong, out=agreement[block, moves])
        return np.asarray(best_alignment(agreement).max(axis=0))

    return lambda: each_probe(partial(match, pack(blocks(gallery) & 15).copy()), probes)


def signs(cells: np.ndarray, *, masked: bool) -> np.ndarray:
    """Each cell as four of ±1, or of 0 where it is masked and not valid."""
    values = np.arange(32)[:, None]
    table = (2 * (values >> np.arange(4) & 1) - 1) * ((values >= 16) | (not masked))
    return table.astype(np.float32)[cells].reshape(*cells.shape[:-1], -1)


def numpy_products() -> Callable[[], Any]:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # The threads are over probes.
    probes, gallery = codes()

    def match(tiles: list[np.ndarray], probe: np.ndarray) -> np.ndarray:
        moved = signs(moved_blocks(probe), masked=True)
        agreements = ((moved @ tile).astype(np.int16) for tile in tiles)
        return np.concatenate([best_alignment(tile).max(axis=0) for tile in agreements])

    def run() -> np.ndarray:
        columns = signs(blocks(gallery), masked=False).transpose(0, 2, 1)
        return each_probe(partial(match, [t.copy() for t in np.array_split(columns, 6, 2)]), probes)

    return run


def torch_products() -> Callable[[], Any]:
    import torch

    probes, gallery = codes()
    moved = torch.from_numpy(np.stack([moved_blocks(probe) for probe in probes])).cuda()
    table = torch.from_numpy(signs(np.arange(32)[:, None], masked=True)).cuda().half()
    columns = torch.from_numpy(signs(blocks(gallery), masked=False)).cuda().half().mT

    def match(cells: torch.Tensor) -> Any:
        agreement = torch.einsum("pbsk,bkn->pbsn", table[cells.int()].flatten(-2), columns)
        return best_alignment(agreement.short(), torch.maximum).amax(dim=1)

    return lambda: (torch.cat([match(cells) for cells in moved.split(100)]) / 4096).cpu()


BENCHMARK = Benchmark(
    ours,
    {"NumPy, packed bits": numpy_bits, "NumPy, matrix products": numpy_products},
    {"PyTorch, half-precision products": torch_products},
    to_host,
    np.testing.assert_array_equal,
)
