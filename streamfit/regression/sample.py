"""`Sample`: a uniform, bounded, mergeable sample of a stream, by reservoir sampling.

In effect each point draws a uniform random key, and the sample is the points with the smallest
keys, so a merge of any shards is uniform too. Instead of drawing a key for every point, the
algorithm draws the number of points to skip before the next key that is small enough.
"""

import os
from collections.abc import Iterable, Mapping
from heapq import heapify, heappush, heapreplace
from math import log, log1p
from operator import attrgetter
from typing import NamedTuple, Self

from streamfit.core.accumulator import Accumulator
from streamfit.core.errors import NoFitError
from streamfit.core.inputs.scalars import read_bounded_int
from streamfit.core.inputs.times import NUMBER, to_x_value
from streamfit.core.inputs.types import Point, XInput, XValue
from streamfit.core.inputs.validators import SCALAR_VALIDATOR
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    encode_count,
    require_valid_state,
)
from streamfit.core.serialization.points import decode_points, encode_points
from streamfit.core.summary import Axes, Chunk, Summary

_MAX_SAMPLE_SIZE = 1_000_000  # points; keeps a saved sample within the size limit of a state file
_MAX_SEED_MAGNITUDE = 2**128  # admits a UUID as a seed
# Each chunk copies the heap. Buffering size / 24 points bounds that cost to 24 entries per point.
_MAX_HEAP_ENTRIES_COPIED_PER_POINT = 24
_MIN_ACCEPTANCE_PROBABILITY = 1e-30  # keeps the skip count finite
_UINT64_MASK = 2**64 - 1


class SampledPoint(NamedTuple):
    """A point in the reservoir, with its random key and its index in the stream."""

    negated_key: float  # negated so that the root of a min-heap has the largest key
    arrival_index: int
    x: float
    y: float
    weight: float


class Reservoir(NamedTuple):
    """The state of a `Sample`.

    Attributes:
        n: The number of points seen.
        skip_count: The number of upcoming points to skip before the next one is sampled.
        heap: The sampled points, with the largest key at the root. It is never mutated.
    """

    n: int
    skip_count: int
    heap: list[SampledPoint]

    def list_in_arrival_order(self) -> list[SampledPoint]:
        """Return the sampled points, sorted by their index in the stream."""
        return sorted(self.heap, key=attrgetter("arrival_index"))


class ReservoirSummary(Summary[Reservoir, float]):
    """The summary that samples up to `size` points. It is deterministic unless `seed` is None."""

    empty = Reservoir(0, 0, [])

    def __init__(self, size: int, seed: int | None, axes: Axes = (NUMBER,)) -> None:
        """Configure reservoir sampling of up to `size` points, reproducible if `seed` is given.

        `axes` holds the kind of x (numbers, or a kind of time), for decoding saved points.
        """
        self._size = size
        self._seed = seed
        self._axes = axes

    def add_point(self, state: Reservoir, x: float, y: float, weight: float) -> Reservoir:
        """Return the reservoir after one more point, which is either sampled or skipped."""
        return self.add_chunk(state, Chunk([[x]], [y], [weight]))

    def add_chunk(self, state: Reservoir, chunk: Chunk) -> Reservoir:
        """Return the reservoir `state` after the points of `chunk`, a batch of columns.

        Only the rows that enter the sample are read.
        """
        n, index, heap = state  # the skip count is the index of the first row to sample
        row_count = len(chunk.ys)
        if index < row_count:
            heap = heap.copy()
            seed = self._get_or_generate_seed()
        while index < row_count:
            x, y = chunk.xs[index], chunk.ys[index]
            weight = 1.0 if chunk.weights is None else chunk.weights[index]
            # The point is an input of the hash, so that shards with the same seed still differ.
            key_draw, skip_draw = _hash_to_uniform_pair(seed, n + index, x, y)
            if len(heap) < self._size:
                heappush(heap, SampledPoint(-key_draw, n + index, x, y, weight))
            else:
                # The new key is uniformly distributed below the largest key, which it replaces.
                negated_key = heap[0].negated_key * key_draw
                heapreplace(heap, SampledPoint(negated_key, n + index, x, y, weight))
            index += 1 + self._compute_skip_count(heap, skip_draw)
        return Reservoir(n + row_count, index - row_count, heap)

    def merge_states(self, a: Reservoir, b: Reservoir) -> Reservoir:
        """Return a uniform sample of both streams, in which `b`'s points arrive after `a`'s."""
        if not a.n:
            return b
        if not b.n:
            return a
        n = a.n + b.n
        b_points = [
            SampledPoint(negated_key, a.n + arrival_index, x, y, weight)
            for negated_key, arrival_index, x, y, weight in b.heap
        ]
        heap = sorted(a.heap + b_points)[-self._size :]  # a sorted list is a valid heap
        _, skip_draw = _hash_to_uniform_pair(self._get_or_generate_seed(), n, heap[0].negated_key)
        return Reservoir(n, self._compute_skip_count(heap, skip_draw), heap)

    def count_points(self, state: Reservoir) -> int:
        """Return the number of points seen, whether or not they are in the sample."""
        return state.n

    def bind_axes(self, axes: Axes) -> Self:
        """Return a copy that decodes saved x values as `axes` says: numbers or a kind of time."""
        return type(self)(self._size, self._seed, axes)

    def get_batch_size(self, state: Reservoir) -> int:
        """Return how many points to buffer per update, to amortise copying the sample's heap."""
        return self._size // _MAX_HEAP_ENTRIES_COPIED_PER_POINT

    def get_comparison_key(self, state: Reservoir) -> object:
        """Return the value that `==` compares: (points seen, sorted sampled (x, y, weight)).

        The points' random sampling keys and their arrival order are ignored.
        """
        return state.n, sorted((point.x, point.y, point.weight) for point in state.heap)

    def encode_state(self, state: Reservoir) -> dict[str, Json]:
        """Return the reservoir as JSON: the number of points seen and to skip, and the sample.

        Each sampled point is saved with its random sampling key and its index in the stream.
        """
        points = (
            (x, y, weight, -negated_key, arrival_index)
            for negated_key, arrival_index, x, y, weight in state.list_in_arrival_order()
        )
        return {
            "n": encode_count(state.n),
            "wait": encode_count(state.skip_count),
            "points": encode_points(points),
        }

    def decode_state(self, saved: JsonObject) -> Reservoir:
        """Return the reservoir that `encode_state` saved, or raise `StateError` if invalid."""
        n = decode_count(saved["n"])
        skip_count = decode_count(saved["wait"])
        heap = []
        for x, y, weight, *extra in decode_points(saved["points"], self._axes, NUMBER, NUMBER):
            key, arrival_index = extra
            require_valid_state(
                0 < key < 1 and 0 <= arrival_index < n,
                "a sampled point requires a key in (0, 1) and an arrival index in [0, n)",
            )
            heap.append(SampledPoint._make((-key, arrival_index, x, y, weight)))
        expected_count = min(n, self._size)
        require_valid_state(
            len(heap) == expected_count,
            f"'points' must have min(n, size)={expected_count} items; got {len(heap)}",
        )
        require_valid_state(
            len(heap) == self._size or skip_count == 0,
            f"'wait' must be 0 until the sample has size={self._size} points",
        )
        heapify(heap)
        return Reservoir(n, skip_count, heap)

    def _get_or_generate_seed(self) -> int:
        """Return the user's seed, or 64 new random bits if there is none."""
        # Not from `random`, whose state is often identical across worker processes.
        return int.from_bytes(os.urandom(8)) if self._seed is None else self._seed

    def _compute_skip_count(self, heap: list[SampledPoint], uniform_draw: float) -> int:
        """Return the number of points to skip before the next is sampled: 0 until `heap` is full.

        The count is geometrically distributed. Its probability of success is the largest random
        sampling key among the sampled points in `heap`. It is obtained by inverse transform from
        `uniform_draw`, which is in (0, 1).
        """
        if len(heap) < self._size:
            return 0
        probability = max(-heap[0].negated_key, _MIN_ACCEPTANCE_PROBABILITY)
        return int(log(uniform_draw) / log1p(-probability))


def _hash_to_uniform_pair(*numbers: float) -> tuple[float, float]:
    """Return two pseudorandom floats in (0, 1), from SplitMix64 seeded with the hash of `numbers`.

    The result is the same in every process, because Python does not randomise numeric hashes.
    """
    state = hash(numbers)
    draws = []
    for step in 1, 2:
        z = (state + step * 0x9E3779B97F4A7C15) & _UINT64_MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _UINT64_MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & _UINT64_MASK
        draws.append(((z ^ z >> 31) >> 11 | 1) / 2**53)  # the top 53 bits, made odd to exclude 0
    return draws[0], draws[1]


class Points(NamedTuple):
    """The result of a `Sample`: the columns of the sampled points, in arrival order."""

    xs: list[XValue]
    ys: list[float]
    weights: list[float]


class Sample(Accumulator[Reservoir, XInput], kind="Sample"):
    """A uniform random sample of a stream, also across merges. `n` includes unsampled points.

    Each point is equally likely to be sampled, regardless of its weight. A point of weight 0 is
    neither sampled nor counted.

    Args:
        size: The maximum number of points to keep, from 1 to 1,000,000.
        points: The initial points, as for `extend`.
        skip_bad: Whether to count invalid points in `skipped` instead of raising an error.
        seed: An integer with which the same stream gives the same sample. Without one, every
            sample and every copy draws independently.

    Raises:
        BadPointError: One of `points` is invalid, and `skip_bad` is false.
        ValueError: `size` or `seed` is not an integer, or is out of range.

    >>> sample = Sample(100, ((x, 2 * x) for x in range(10_000)), seed=1)
    >>> sample.n, len(sample.xs), sample.ys[7] == 2 * sample.xs[7]
    (10000, 100, True)
    """

    __slots__ = ("_seed", "_size")

    def __init__(
        self,
        size: int,
        points: Iterable[Point[XInput]] = (),
        *,
        skip_bad: bool = False,
        seed: int | None = None,
    ) -> None:
        """Create a uniform random sample of at most `size` points, and offer it `points`.

        `seed` makes it reproducible. With `skip_bad`, invalid points are counted instead of raising
        `BadPointError`.
        """
        self._size = read_bounded_int(size, "size", 1, _MAX_SAMPLE_SIZE)
        if seed is not None:
            seed = read_bounded_int(seed, "seed", -_MAX_SEED_MAGNITUDE, _MAX_SEED_MAGNITUDE)
        self._seed = seed
        super().__init__(ReservoirSummary(self._size, seed), SCALAR_VALIDATOR, points, skip_bad)

    @property
    def size(self) -> int:
        """The maximum number of points in the sample."""
        return self._size

    @property
    def xs(self) -> list[XValue]:
        """The x of each sampled point, in arrival order."""
        return self._build_columns().xs

    @property
    def ys(self) -> list[float]:
        """The y of each sampled point, in arrival order."""
        return self._build_columns().ys

    @property
    def weights(self) -> list[float]:
        """The weight of each sampled point, in arrival order."""
        return self._build_columns().weights

    @property
    def ready(self) -> bool:
        """Whether the sample has at least one point."""
        return self.n > 0

    def result(self) -> Points:
        """Return the sampled points, read atomically so that the columns are consistent.

        Returns:
            A named tuple of the lists `xs`, `ys` and `weights`, in arrival order.

        Raises:
            NoFitError: The sample is empty.
        """
        points = self._build_columns()
        if not points.xs:
            raise NoFitError("too few points: the sample is empty")
        return points

    @property
    def options(self) -> Mapping[str, object]:
        """{"size": the maximum point count}, which must match for a merge. The seeds may differ."""
        return {"size": self._size}

    def encode_options(self) -> dict[str, Json]:
        """Return the size and the seed as JSON. The seed is a hexadecimal string, or null."""
        return {"size": self._size, "seed": None if self._seed is None else hex(self._seed)}

    @classmethod
    def from_options(cls, saved: JsonObject) -> Self:
        """Return an empty sample with the size and the seed that `encode_options` saved."""
        return cls(saved["size"], seed=None if saved["seed"] is None else int(saved["seed"], 16))

    def _build_columns(self) -> Points:
        """Return the sampled points as columns in arrival order, with x as a number or a time."""
        reservoir, metadata = self.take_snapshot()
        [axis] = metadata.axes
        points = reservoir.list_in_arrival_order()
        return Points(
            xs=[to_x_value(point.x, axis) for point in points],
            ys=[point.y for point in points],
            weights=[point.weight for point in points],
        )
