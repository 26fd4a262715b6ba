"""Encoding and decoding of a compacted `History`. docs/saved-state.md lists the keys.

Format 3 has three tables: readings, buckets and slots. To keep the numbers short, timestamps are
delta-encoded, and each bucket's sums are measured from its own minimum x and y.

Format 2 is only decoded. It has the buckets of the top level and the last 32 readings. Those
buckets cannot be split, so the finer tiers hold only the readings that are added later.

The decoders raise `StateError` for invalid values. A missing key or a wrong type can raise other
errors, such as `KeyError`, which the caller converts.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, islice, pairwise
from math import inf
from operator import sub
from typing import cast

from streamfit.core.errors import format_value
from streamfit.core.exact.layout import LINE_LAYOUT, ExactSums, LineState
from streamfit.core.exact.rational import to_common_denominator
from streamfit.core.exact.terms import LINE_TERMS
from streamfit.core.inputs.times import NUMBER, are_within_range
from streamfit.core.serialization.encoding import (
    MAX_COUNT_BITS,
    MAX_FRACTION_BITS,
    MAX_INTEGER_BITS,
    Json,
    JsonObject,
    decode_column,
    decode_count,
    decode_number,
    decode_scaled,
    encode_column,
    encode_scaled,
    require_valid_state,
    to_exact_number,
)
from streamfit.core.serialization.points import decode_points, decode_x
from streamfit.forecasting.history.buckets import (
    FINEST_LEVEL,
    MAX_TIER_DEPTH,
    MAX_TOP_CELLS,
    Bucket,
    Grid,
    Reading,
    Tier,
)
from streamfit.forecasting.history.state import (
    MAX_SLOT_COUNT,
    RECENT_READING_COUNT,
    SLOT_LEVEL,
    BucketBuilder,
    History,
    Slots,
    compact_history,
)
from streamfit.regression.line import LINE_SUMMARY

# The saved keys of a bucket's sums, in the order of `LINE_TERMS`.
_SUM_KEYS = "w", "wx", "wy", "wxx", "wxy", "wyy"
# Readings that format 2 kept unchanged.
_FORMAT2_RECENT_COUNT = 32

# Integers and a scale, which represent the values `integer / 2 ** scale`.
type _ScaledColumn = tuple[list[int], int]


def encode_history(history: History) -> dict[str, Json]:
    """Return a compacted `history` as the JSON tables of saved format 3.

    "readings" holds the recent readings. If older ones exist, "buckets" holds their sums per range
    of x, and "slots" their three-hour sums.
    """
    tables: dict[str, Json] = {"readings": _encode_readings(history.recent)}
    if history.tiers:
        tables["buckets"] = _encode_buckets(history)
        tables["slots"] = _encode_slots(history.slots)
    return tables


def decode_history(saved: JsonObject, axis: str, day_length: int) -> History:
    """Return the history in the format 3 tables `saved`, or raise `StateError` if it is invalid.

    `axis` is the kind of x, and `day_length` is a day in its units.
    """
    recent = _decode_readings(saved["readings"], axis)
    if "buckets" not in saved:
        return build_validated_history((), Slots(), recent, day_length)
    tiers = _decode_buckets(saved["buckets"], axis, day_length)
    slots = _decode_slots(saved["slots"], day_length)
    return build_validated_history(tiers, slots, recent, day_length)


def decode_format2_history(saved: JsonObject, axis: str, day_length: int) -> History:
    """Return the history in the format 2 state `saved`, or raise `StateError` if it is invalid.

    `axis` is the kind of x, and `day_length` is a day in its units.
    """
    saved_buckets = saved["buckets"]
    _require_count_at_most(len(saved_buckets), MAX_TOP_CELLS, "len(buckets)")
    _require_count_at_most(len(saved["recent"]), _FORMAT2_RECENT_COUNT, "len(recent)")
    recent = cast("list[Reading]", decode_points(saved["recent"], (axis,)))
    if not saved_buckets:
        return build_validated_history((), Slots(), recent, day_length)

    x_ranges = [[decode_x(x, axis) for x in saved_bucket["x"]] for saved_bucket in saved_buckets]
    grid = _infer_format2_grid(x_ranges, day_length)
    buckets = []
    for (first_x, last_x), saved_bucket in zip(x_ranges, saved_buckets):
        # Format 2 summed the recent readings in the buckets too. Once they are removed, a bucket's
        # extremes are only outer bounds.
        sums = LINE_SUMMARY.decode_state(saved_bucket)
        for x, y, weight in recent:
            if first_x <= x <= last_x:
                sums = LINE_SUMMARY.remove_point(sums, x, y, weight)
        if LINE_SUMMARY.count_points(sums):
            low, high = map(decode_number, saved_bucket["y"])
            first_recent_x, _, _ = recent[0]
            key = grid.get_key(first_x)
            buckets.append(Bucket(key, first_x, min(last_x, first_recent_x), low, high, sums))

    require_valid_state(buckets, "buckets must hold a reading that is not in recent; got none")
    last_recent_x, _, _ = recent[-1]
    _, last_bucket_x = x_ranges[-1]
    require_valid_state(
        last_recent_x == last_bucket_x,
        f"recent and buckets must end at the same x; got {last_recent_x} and {last_bucket_x}",
    )
    tiers = [Tier(grid.level, -inf, tuple(buckets))]
    return build_validated_history(tiers, Slots(), recent, day_length)


def build_validated_history(
    tiers: Sequence[Tier], slots: Slots, recent: Sequence[Reading], day_length: int
) -> History:
    """Return the history of decoded parts, or raise `StateError` for invalid tiers or readings.

    `tiers` hold the sums of older readings per range of x, `slots` their three-hour sums, and
    `recent` the last readings. `slots` are not checked. `day_length` is a day in units of x.
    """
    require_valid_state(
        list(recent) == sorted(recent), "the recent readings must be sorted by x, y and weight"
    )
    line_sums = LINE_LAYOUT.empty
    first_recent_x = None
    if recent:
        xs, ys, weights = zip(*recent)
        require_valid_state(
            all(weight > 0 for weight in weights),
            f"the weight of each recent reading must be positive; got {min(weights)}",
        )
        line_sums = LINE_LAYOUT.add_columns(line_sums, (xs, ys), weights)
        first_recent_x = xs[0]
    if not tiers:
        return History(line_sums, recent=tuple(recent))
    for tier in tiers:
        _validate_tier(tier, first_recent_x, day_length)
        bucket_sums = [bucket.sums for bucket in tier.buckets]
        line_sums = reduce(LINE_SUMMARY.merge_states, bucket_sums, line_sums)
    return compact_history(line_sums, BucketBuilder(day_length, tiers, slots), recent)


def _validate_tier(tier: Tier, first_recent_x: float | None, day_length: int) -> None:
    """Raise `StateError` unless the buckets of `tier` are valid, sorted and not too recent.

    A bucket holds the sums of one grid cell. None may end after `first_recent_x`, the x of the
    first reading that is stored singly; if that is None, no bucket is allowed. `day_length` is a
    day in units of x.
    """
    level, _, buckets = tier
    if not buckets:
        return
    grid = Grid(day_length, level)
    require_valid_state(
        all(grid.get_key(bucket.last) == bucket.key for bucket in buckets)
        and all(a.key < b.key for a, b in pairwise(buckets)),
        f"the buckets at level={level} must each lie in one cell, in ascending order",
    )
    for bucket in buckets:
        bucket.validate_sums()
    last_x = buckets[-1].last
    require_valid_state(
        first_recent_x is not None and last_x <= first_recent_x,
        f"the recent readings must follow the buckets, which end at x={last_x}; "
        f"got a first x of {first_recent_x}",
    )


def _infer_format2_grid(x_ranges: Iterable[Sequence[float]], day_length: int) -> Grid:
    """Return the finest grid on which each (first x, last x) of `x_ranges` lies in one cell.

    Format 2 did not save its grid, but it would have used a finer one if it could.
    """
    finest = Grid(day_length)
    shift = max(
        (finest.get_key(first_x) ^ finest.get_key(last_x)).bit_length()
        for first_x, last_x in x_ranges
    )
    return Grid(day_length, FINEST_LEVEL + shift)


def _encode_readings(readings: Sequence[Reading]) -> dict[str, Json]:
    """Return `readings` as a JSON table of a count and encoded x, y and weight columns.

    It stores each weight minus 1, which is usually 0.
    """
    columns = zip(*readings) if readings else ((), (), ())
    (xs, x_scale), (ys, y_scale), (weights, weight_scale) = map(_to_scaled_column, columns)
    return {
        "count": len(readings),
        "x": _encode_deltas(xs, x_scale),
        "y": encode_column(ys, y_scale),
        "w": encode_column([weight - (1 << weight_scale) for weight in weights], weight_scale),
    }


def _decode_readings(saved: JsonObject, axis: str) -> list[Reading]:
    """Return the (x, y, weight) rows of a saved "readings" table, or raise `StateError`."""
    count = _decode_bounded_count(saved["count"], RECENT_READING_COUNT, "readings.count")
    weight_offsets, weight_scale = decode_column(saved["w"], count)
    xs = _to_numbers(*_decode_deltas(saved["x"], count), axis)
    ys = _to_numbers(*decode_column(saved["y"], count))
    weights = _to_numbers([offset + (1 << weight_scale) for offset in weight_offsets], weight_scale)
    return list(zip(xs, ys, weights))


def _encode_buckets(history: History) -> dict[str, Json]:
    """Return the JSON table of the buckets (sums and extremes per range of x) of `history`.

    There must be at least one bucket.
    """
    buckets = history.list_buckets()
    # These two columns alternate between each bucket's minimum and its maximum.
    xs, x_scale = _to_scaled_column([x for bucket in buckets for x in (bucket.first, bucket.last)])
    ys, y_scale = _to_scaled_column([y for bucket in buckets for y in (bucket.low, bucket.high)])
    scales = tuple(map(max, (x_scale, y_scale, 0), *[bucket.sums[1] for bucket in buckets]))
    common_x_scale, common_y_scale, _ = scales
    xs, ys = _rescale_columns([(xs, x_scale), (ys, y_scale)], scales)
    total_rows = []
    for bucket, min_x, min_y in zip(buckets, xs[::2], ys[::2]):
        sums = LINE_LAYOUT.rescale_sums(bucket.sums, scales)
        _, _, *totals = _translate_sums(sums, -min_x, -min_y)
        total_rows.append(totals)
    sum_columns = map(encode_column, zip(*total_rows), LINE_LAYOUT.compute_term_scales(scales))
    bucket_counts = [len(tier.buckets) for tier in history.tiers]
    while not bucket_counts[-1]:
        bucket_counts.pop()
    return {
        "level": history.tiers[0].level,
        "counts": bucket_counts,
        "n": encode_column([bucket.n for bucket in buckets]),
        "x": _encode_deltas(xs, common_x_scale),
        "y": _encode_deltas(ys, common_y_scale),
        **dict(zip(_SUM_KEYS, sum_columns)),
    }


def _decode_buckets(saved: JsonObject, axis: str, day_length: int) -> list[Tier]:
    """Decode a saved table of buckets (sums per range of x), or raise `StateError`.

    Return them as tiers, one per cell width, coarsest first. Their `split_from` is not saved, and
    is -inf until the history is compacted. `axis` is the kind of x, and `day_length` is a day in
    its units.
    """
    top_level, bucket_counts = _decode_tier_layout(saved)
    count = sum(bucket_counts)
    reading_counts, count_scale = decode_column(saved["n"], count)
    require_valid_state(
        not count_scale and max(reading_counts) < 2**MAX_COUNT_BITS,
        f"buckets.n must hold integers below 2**{MAX_COUNT_BITS}",
    )
    # These two columns alternate between each bucket's minimum and its maximum.
    x_column = _decode_deltas(saved["x"], 2 * count)
    y_column = _decode_deltas(saved["y"], 2 * count)
    xs, ys = _to_numbers(*x_column, axis), _to_numbers(*y_column)

    sum_columns = [decode_column(saved[key], count) for key in _SUM_KEYS]
    (_, x_scale), (_, y_scale) = x_column, y_column
    scales = _find_common_scales(sum_columns, x_scale, y_scale)
    scaled_xs, scaled_ys = _rescale_columns([x_column, y_column], scales)
    totals = _rescale_columns(sum_columns, LINE_LAYOUT.compute_term_scales(scales))
    relative_sums = zip(reading_counts, [scales] * count, *totals)
    bucket_sums = map(_translate_sums, relative_sums, scaled_xs[::2], scaled_ys[::2])

    rows = zip(xs[::2], xs[1::2], ys[::2], ys[1::2], bucket_sums)
    tiers = []
    for depth, bucket_count in enumerate(bucket_counts):
        grid = Grid(day_length, top_level - depth)
        buckets = [
            Bucket(grid.get_key(first_x), first_x, last_x, low, high, sums)
            for first_x, last_x, low, high, sums in islice(rows, bucket_count)
        ]
        tiers.append(Tier(grid.level, -inf, tuple(buckets)))
    return tiers


def _decode_tier_layout(saved: JsonObject) -> tuple[int, list[int]]:
    """Return the coarsest grid level of a saved "buckets" table, and the bucket count per level.

    The counts run from coarse to fine. Raise `StateError` if either part is invalid.
    """
    top_level = saved["level"]
    bucket_counts = [
        _decode_bounded_count(count, MAX_TOP_CELLS, "buckets.counts[i]")
        for count in saved["counts"]
    ]
    _require_count_at_most(len(bucket_counts), MAX_TIER_DEPTH + 1, "len(buckets.counts)")
    require_valid_state(
        any(bucket_counts), f"buckets.counts must have a positive entry; got {bucket_counts}"
    )
    valid_levels = range(FINEST_LEVEL + len(bucket_counts) - 1, MAX_INTEGER_BITS)
    require_valid_state(
        top_level in valid_levels,
        f"buckets.level must be in {valid_levels}; got {format_value(top_level)}",
    )
    return int(top_level), bucket_counts


def _encode_slots(slots: Slots) -> dict[str, Json]:
    """Return `slots` (three-hour sums) as a JSON table, with indices and Σwx delta-encoded."""
    x_scale, y_scale, weight_scale = slots.scales
    return {
        "count": len(slots.keys),
        "key": _encode_deltas(slots.keys),
        "w": encode_column(slots.totals, weight_scale),
        "wx": _encode_deltas(slots.sums_x, x_scale + weight_scale),
        "wy": encode_column(slots.sums_y, y_scale + weight_scale),
    }


def _decode_slots(saved: JsonObject, day_length: int) -> Slots:
    """Return the three-hour sums in a saved "slots" table, or raise `StateError` if invalid.

    `day_length` is a day in units of x.
    """
    count = _decode_bounded_count(saved["count"], MAX_SLOT_COUNT, "slots.count")
    keys, key_scale = _decode_deltas(saved["key"], count)
    sum_columns = [
        decode_column(saved["w"], count),
        _decode_deltas(saved["wx"], count),
        decode_column(saved["wy"], count),
    ]
    scales = _find_common_scales(sum_columns)
    totals = _rescale_columns(sum_columns, LINE_LAYOUT.compute_term_scales(scales))
    slots = Slots(scales, tuple(keys), *map(tuple, totals))

    require_valid_state(
        not key_scale and all(a < b for a, b in pairwise(keys)),
        "slots.key must hold integers in ascending order",
    )
    x_scale, _, _ = scales
    scaled_width = (day_length >> -SLOT_LEVEL) << x_scale
    require_valid_state(
        all(
            weight > 0 and sum_x // (weight * scaled_width) == key
            for key, weight, sum_x, _ in slots.iter_rows()
        ),
        "slots.w must be positive, and each mean x (slots.wx / slots.w) must lie in its slot",
    )
    return slots


def _encode_deltas(integers: Sequence[int], scale: int = 0) -> list[str]:
    """Delta-encode the values `integer / 2 ** scale` of `integers` as two strings.

    One holds the first value, and the other the successive differences.
    """
    deltas = list(map(sub, integers[1:], integers))
    first = integers[0] if integers else 0
    return [encode_scaled(first, -scale), encode_column(deltas, scale)]


def _decode_deltas(saved: Sequence[str], count: int) -> _ScaledColumn:
    """Decode `count` values from `saved`: the first value and the differences, as two strings.

    Return (integers, scale), where each value is `integer / 2 ** scale`.
    """
    first_text, deltas_text = saved
    mantissa, exponent = decode_scaled(first_text, 2)
    deltas, delta_scale = decode_column(deltas_text, count - 1)
    scale = max(delta_scale, -exponent)
    integers = accumulate(
        [delta << (scale - delta_scale) for delta in deltas], initial=mantissa << (exponent + scale)
    )
    return list(integers)[:count], scale


def _find_common_scales(
    sum_columns: Sequence[_ScaledColumn], min_x_scale: int = 0, min_y_scale: int = 0
) -> tuple[int, ...]:
    """Return the powers of two (exponents) for x, y and weight that make every sum an integer.

    `sum_columns` are (integers, exponent) pairs for Σw, Σwx, Σwy, Σwx², Σwxy and Σwy², and may omit
    the last ones. The results for x and y are at least `min_x_scale` and `min_y_scale`. If one
    would exceed `MAX_FRACTION_BITS`, all three are that limit.
    """
    (_, weight_scale), *product_columns = sum_columns
    scales = [min_x_scale, min_y_scale, weight_scale]
    for term, (_, required_scale) in zip(LINE_TERMS[1:], product_columns):
        missing_bits = required_scale - weight_scale - sum(scales[factor] for factor in term)
        if missing_bits > 0:
            last_factor = term[-1]
            scales[last_factor] += -(-missing_bits // term.count(last_factor))  # rounded up
    if max(scales) > MAX_FRACTION_BITS:  # the missing bits belonged to another factor
        return (MAX_FRACTION_BITS,) * 3
    return tuple(scales)


def _rescale_columns(columns: Iterable[_ScaledColumn], scales: Iterable[int]) -> list[list[int]]:
    """Return the integers of each column, shifted left to the corresponding one of `scales`.

    A column (integers, scale) represents `integer / 2 ** scale`. No new scale may be smaller.
    """
    return [
        [integer << (new_scale - old_scale) for integer in integers]
        for (integers, old_scale), new_scale in zip(columns, scales)
    ]


def _translate_sums(sums: ExactSums, dx: int, dy: int) -> ExactSums:
    """Return the regression `sums` of the same points, moved by `dx` in x and `dy` in y.

    Both offsets are integers in the fixed-point units of `sums`.
    """
    n, scales, weight, sum_x, sum_y, sum_xx, sum_xy, sum_yy = cast(LineState, sums)
    new_sum_x, new_sum_y = sum_x + dx * weight, sum_y + dy * weight
    sum_xx += dx * (sum_x + new_sum_x)
    sum_xy += dx * sum_y + dy * new_sum_x
    sum_yy += dy * (sum_y + new_sum_y)
    return n, scales, weight, new_sum_x, new_sum_y, sum_xx, sum_xy, sum_yy


def _to_scaled_column(values: Iterable[float]) -> _ScaledColumn:
    """Return integers and a scale such that each value is exactly `integer / 2 ** scale`."""
    integers, denominator = to_common_denominator(values)
    return integers, denominator.bit_length() - 1


def _to_numbers(integers: list[int], scale: int, axis: str = NUMBER) -> Sequence[float]:
    """Return each `integer / 2 ** scale`, as an int if it is integral and otherwise as a float.

    Raises:
        StateError: A value is too large, or a fraction that no float equals; or `axis` is a kind of
            time and a value is not a valid time.
    """
    numbers = [to_exact_number(integer, -scale) for integer in integers] if scale else integers
    max_magnitude = max(map(abs, numbers), default=0)
    require_valid_state(
        max_magnitude < 2**MAX_INTEGER_BITS,
        f"a value must have at most {MAX_INTEGER_BITS} integer bits; "
        f"got {int(max_magnitude).bit_length()}",
    )
    if axis != NUMBER and integers:
        require_valid_state(
            not scale and are_within_range(integers, axis),
            f"each x must be an integer count of nanoseconds within the range of {axis}",
        )
    return numbers


def _decode_bounded_count(saved: object, max_count: int, field_name: str) -> int:
    """Return the count in `saved`, or raise `StateError` if it is invalid or over `max_count`.

    The error for an excessive count names `field_name`.
    """
    count = decode_count(saved)
    _require_count_at_most(count, max_count, field_name)
    return count


def _require_count_at_most(count: int, max_count: int, field_name: str) -> None:
    """Raise a `StateError` that names `field_name` if `count` exceeds `max_count`."""
    require_valid_state(count <= max_count, f"{field_name}={count} exceeds max_count={max_count}")
