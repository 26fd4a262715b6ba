"""Held-out synthetic alert scenarios: `python -m benchmarks.scenarios --unseen`.

They were written without reference to the forecaster, and checked only with plots and the linear
method. Tuning to them would invalidate their score: tune to `benchmarks.scenarios` instead.

Each run draws its own history length, sampling interval, noise, gaps and horizon. An incident is
visible in the readings before its checks start, and the checks of a harmless series start once its
pattern is established. A resource that is depleted, such as a battery, is given as the percentage
used. Times `t` are seconds from the start. Reordering the random draws changes the seeded series.
"""

import numpy as np
from scipy.signal import lfilter

from benchmarks.scenarios import DAY, HOUR, ScenarioSeries

MINUTE = 60.0  # seconds
WEEK = 7 * DAY
YEAR = 365.25 * DAY
# The sampling intervals that collectors commonly use, in seconds.
SAMPLING_INTERVALS = np.array(
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, DAY]
)
PREFERRED_MAX_READINGS = 12_000  # per series, to limit the run time


def draw_log_uniform(rng, low, high):
    """Return a random number from `low` to `high`, uniformly distributed on a log scale."""
    return low * (high / low) ** rng.random()


def generate_sample_times(rng, duration, max_interval):
    """Return sample times from 0 to `duration` seconds, with jitter, lost readings and outages.

    The nominal interval is a random one of the largest `SAMPLING_INTERVALS` up to `max_interval`.
    """
    allowed_intervals = SAMPLING_INTERVALS[max_interval >= SAMPLING_INTERVALS]
    min_interval = min(duration / PREFERRED_MAX_READINGS, allowed_intervals[-1])
    interval = rng.choice(allowed_intervals[allowed_intervals >= min_interval][-3:])
    t = np.arange(0, duration, interval)
    max_jitter = rng.choice([0, 0.02, 0.4]) * interval
    t += rng.uniform(0, max_jitter, len(t))
    is_received = rng.random(len(t)) >= rng.choice([0, 0.01, 0.1])
    outage_count = rng.integers(3)
    for outage_start in rng.uniform(0.05, 0.6, outage_count) * duration:
        outage_length = min(rng.uniform(3, 60) * interval, 0.02 * duration)
        is_received &= (t < outage_start) | (t > outage_start + outage_length)
    return t[is_received]


def generate_noise(rng, t, min_std, max_std):
    """Return Gaussian noise for each time in `t`, with one log-uniform standard deviation."""
    return rng.normal(0, draw_log_uniform(rng, min_std, max_std), len(t))


def generate_smooth_noise(rng, t, knot_interval):
    """Return noise in [-1, 1] at `t`: random values `knot_interval` seconds apart, interpolated."""
    knots = np.arange(0, t[-1] + 2 * knot_interval, knot_interval)
    return np.interp(t, knots, rng.uniform(-1, 1, len(knots)))


def integrate_rates(t, rates):
    """Return the cumulative integral of `rates`, per second, over the times `t`, starting at 0."""
    return np.cumsum(rates * np.diff(t, prepend=t[0]))


def generate_event_times(rng, duration, min_gap, max_gap):
    """Return increasing times from 0 to beyond `duration`, with uniformly distributed gaps."""
    return np.append(0, rng.uniform(min_gap, max_gap, int(duration / min_gap) + 1).cumsum())


def find_latest_events(t, event_times):
    """Return arrays of (index of the latest event, time since it), for each time in `t`."""
    event_indices = np.searchsorted(event_times, t, "right") - 1
    return event_indices, t - event_times[event_indices]


def compute_event_ages(t, event_times):
    """Return the time since the latest of the sorted `event_times`, for each time in `t`."""
    _, ages = find_latest_events(t, event_times)
    return ages


def build_series(rng, t, ys, horizon, first_check=None):
    """Return a `ScenarioSeries`, with `t` and `first_check` offset by a random Unix start time.

    `first_check` is None for an incident.
    """
    start = 1.7e9 + rng.uniform(0, 2e8)
    first_check_time = None if first_check is None else start + first_check
    return ScenarioSeries(start + t, ys, float(horizon), first_check_time)


# Incidents


def generate_certificate_expiry(rng):
    """Return an incident: a 90-day certificate is renewed every 60 days, until renewal fails."""
    last_renewal = 60 * DAY * rng.integers(1, 7)
    t = generate_sample_times(rng, last_renewal + 95 * DAY, 6 * HOUR)
    ages = np.where(t < last_renewal, t % (60 * DAY), t - last_renewal)
    ys = ages // DAY / 90 * 100
    return build_series(rng, t, ys, horizon=rng.choice([7, 14, 21]) * DAY)


def generate_exponential_inode_growth(rng):
    """Return an incident: inode usage grows exponentially from a constant baseline."""
    horizon = draw_log_uniform(rng, 6 * HOUR, 2 * WEEK)
    crossing_time = rng.uniform(8, 40) * horizon
    baseline = rng.uniform(5, 50)
    t = generate_sample_times(rng, crossing_time + horizon, horizon / 24)
    doubling_time = rng.uniform(1.2, 3) * horizon
    ys = baseline + (100 - baseline) * 2 ** ((t - crossing_time) / doubling_time)
    return build_series(rng, t, ys + generate_noise(rng, t, 0.02, 0.5), horizon)


def generate_leaking_heap(rng):
    """Return an incident: a garbage-collected heap whose size after each collection grows."""
    horizon = draw_log_uniform(rng, HOUR, DAY)
    crossing_time = rng.uniform(5, 14) * horizon
    garbage_size = rng.uniform(10, 25)
    t = generate_sample_times(rng, 1.2 * crossing_time, horizon / 150)
    collection_times = generate_event_times(rng, t[-1], horizon / 16, horizon / 6)
    cycle_indices, ages = find_latest_events(t, collection_times)
    live_size = np.interp(t, [0, 2 * crossing_time], [20, 20 + 2 * (80 - garbage_size)])
    ys = live_size + garbage_size * ages / np.diff(collection_times)[cycle_indices]
    return build_series(rng, t, ys + generate_noise(rng, t, 0.05, 0.4), horizon)


def generate_consumer_failure(rng):
    """Return an incident: a nearly empty queue fills after its consumer stops."""
    horizon = draw_log_uniform(rng, 10 * MINUTE, 6 * HOUR)
    failure_time = rng.uniform(10, 120) * horizon
    fill_duration = rng.uniform(1.3, 3) * horizon
    t = generate_sample_times(rng, failure_time + 1.5 * fill_duration, horizon / 40)
    rate_factors = 1 + 0.2 * generate_smooth_noise(rng, t, horizon / 8)
    rates = (t > failure_time) * 100 / fill_duration * rate_factors
    ys = integrate_rates(t, rates) + rng.poisson(2, len(t)) * rng.uniform(0.1, 1)
    return build_series(rng, t, ys, horizon)


def generate_accelerating_battery_drain(rng):
    """Return an incident: a battery drains linearly and then faster, with a daily cycle."""
    horizon = draw_log_uniform(rng, 4 * DAY, 3 * WEEK)
    knee_time = rng.uniform(6, 20) * horizon
    final_duration = rng.uniform(1.8, 3) * horizon
    t = generate_sample_times(rng, knee_time + 1.2 * final_duration, 2 * HOUR)
    used_at_knee = rng.uniform(35, 60)
    extra_drain = 100 - used_at_knee * (1 + final_duration / knee_time)
    final_progress = (t - knee_time).clip(0) / final_duration
    ys = used_at_knee * t / knee_time + extra_drain * final_progress**1.3
    ys += rng.uniform(0.3, 1.5) * np.sin(2 * np.pi * t / DAY)
    return build_series(rng, t, ys + generate_noise(rng, t, 0.1, 0.6), horizon)


def generate_missed_tank_refill(rng):
    """Return an incident: a tank used in working hours is refilled at half, until refills stop."""
    refill_count = rng.integers(2, 6)
    days_to_empty = rng.uniform(30, 45)
    t = generate_sample_times(rng, (0.55 * refill_count + 1.4) * days_to_empty * DAY, HOUR)
    is_working_time = (t // DAY % 7 < 5) & (t % DAY < 10 * HOUR)  # 50 of the week's 168 hours
    relative_rates = is_working_time * (1 + 0.2 * generate_smooth_noise(rng, t, DAY))
    total_used = integrate_rates(t, relative_rates) * 100 / (days_to_empty * DAY) * 168 / 50
    used_at_refills = np.append(0, rng.uniform(40, 55, refill_count).cumsum())
    used_since_refill = compute_event_ages(total_used, used_at_refills)
    ys = used_since_refill + generate_noise(rng, t, 0.05, 0.5)
    return build_series(rng, t, ys, horizon=rng.uniform(10, 13) * DAY)


def generate_unpruned_backups(rng):
    """Return an incident: pruning stops, so each periodic backup adds a step to the disk usage."""
    period = rng.choice([HOUR, 6 * HOUR, DAY])
    backup_size = rng.uniform(2, 4)
    pruned_count = rng.integers(10, 90)
    unpruned_count = rng.integers(12, 20)
    t = generate_sample_times(rng, (pruned_count + unpruned_count + 4) * period, period / 8)
    backup_count = pruned_count + unpruned_count + 5
    is_unpruned = np.arange(backup_count) > pruned_count
    increments = is_unpruned * rng.normal(backup_size, 0.05 * backup_size, backup_count)
    ys = 100 - unpruned_count * backup_size + increments.cumsum()[(t // period).astype(int)]
    ys += generate_noise(rng, t, 0.01, 0.15)
    return build_series(rng, t, ys, horizon=rng.uniform(6, 9) * period)


def generate_growth_after_small_cleanup(rng):
    """Return an incident: linear growth drops once in a small cleanup, and then continues."""
    horizon = draw_log_uniform(rng, 4 * HOUR, WEEK)
    cleanup_time = rng.uniform(4, 7) * horizon
    rate = rng.uniform(7, 11) / horizon
    time_left = rng.uniform(1.2, 2.2) * horizon
    t = generate_sample_times(rng, cleanup_time + time_left + horizon, horizon / 40)
    deletable_size = (t < cleanup_time) * rate * time_left * rng.uniform(0.5, 0.8)
    ys = 100 + rate * (t - cleanup_time - time_left) + deletable_size
    return build_series(rng, t, ys + generate_noise(rng, t, 0.03, 0.4), horizon)


def generate_growth_after_bulk_import(rng):
    """Return an incident: slow linear growth jumps once, to just below the threshold."""
    horizon = draw_log_uniform(rng, 12 * HOUR, 2 * WEEK)
    import_time = rng.uniform(6, 12) * horizon
    rate = rng.uniform(2, 4) / horizon
    time_left = rng.uniform(1, 1.8) * horizon
    t = generate_sample_times(rng, import_time + time_left + horizon, horizon / 30)
    import_size = rng.uniform(15, 35)
    ys = 100 + rate * (t - import_time - time_left) - (t < import_time) * import_size
    return build_series(rng, t, ys + generate_noise(rng, t, 0.02, 0.15), horizon)


def generate_fill_during_outage(rng):
    """Return an incident: a disk fills during a collector outage that ends just before checks."""
    horizon = draw_log_uniform(rng, 2 * HOUR, 4 * DAY)
    crossing_time = rng.uniform(12, 50) * horizon
    fill_duration = rng.uniform(4, 7) * horizon
    t = generate_sample_times(rng, crossing_time + horizon, horizon / 40)
    outage_end = crossing_time - rng.uniform(0.9, 1.2) * horizon
    outage_start = outage_end - rng.uniform(1, 2.5) * horizon
    t = t[(t < outage_start) | (t > outage_end)]
    ys = 100 + rng.uniform(35, 70) * np.maximum((t - crossing_time) / fill_duration, -1)
    return build_series(rng, t, ys + generate_noise(rng, t, 0.05, 0.6), horizon)


def generate_new_host_fill(rng):
    """Return an incident: a disk fills from its first reading, within about two horizons."""
    horizon = draw_log_uniform(rng, 30 * MINUTE, 2 * DAY)
    crossing_time = rng.uniform(1.3, 2.2) * horizon
    baseline = rng.uniform(10, 60)
    t = generate_sample_times(rng, 1.3 * crossing_time, horizon / 60)
    rate_factors = 1 + 0.25 * generate_smooth_noise(rng, t, horizon / 20)
    ys = baseline + integrate_rates(t, (100 - baseline) / crossing_time * rate_factors)
    return build_series(rng, t, ys + generate_noise(rng, t, 0.05, 0.6), horizon)


def generate_growing_weekly_dump(rng):
    """Return an incident: data grows slowly, and a weekly dump doubles the usage for some hours."""
    crossing_time = rng.uniform(14, 40) * WEEK
    initial_size = rng.uniform(18, 32)
    t = generate_sample_times(rng, crossing_time + 3 * WEEK, HOUR)
    is_dumping = (t + rng.uniform(0, WEEK)) % WEEK < rng.uniform(6, 14) * HOUR
    ys = (initial_size + (50 - initial_size) * t / crossing_time) * (1 + is_dumping)
    ys += generate_noise(rng, t, 0.03, 0.2)
    return build_series(rng, t, ys, horizon=rng.uniform(2, 4) * WEEK)


def generate_slow_fill_near_threshold(rng):
    """Return an incident: a nearly full volume grows very slowly, rounded to two decimals."""
    horizon = draw_log_uniform(rng, DAY, 30 * DAY)
    crossing_time = rng.uniform(8, 40) * horizon
    rate = rng.uniform(0.2, 0.6) / horizon
    t = generate_sample_times(rng, 1.2 * crossing_time, horizon / 24)
    rate_factors = 1 + 0.25 * generate_smooth_noise(rng, t, horizon / 10)
    ys = 100 - rate * crossing_time + integrate_rates(t, rate * rate_factors)
    return build_series(rng, t, np.round(ys + generate_noise(rng, t, 0.001, 0.008), 2), horizon)


def generate_fill_with_zero_readings(rng):
    """Return an incident: linear growth, in which random failed readings are reported as zero."""
    horizon = draw_log_uniform(rng, 3 * HOUR, WEEK)
    crossing_time = rng.uniform(4, 12) * horizon
    baseline = rng.uniform(20, 55)
    t = generate_sample_times(rng, 1.2 * crossing_time, horizon / 50)
    ys = baseline + (100 - baseline) * t / crossing_time + generate_noise(rng, t, 0.05, 0.4)
    is_successful = rng.random(len(t)) > draw_log_uniform(rng, 0.004, 0.03)
    return build_series(rng, t, ys * is_successful, horizon)


def generate_leak_after_last_deploy(rng):
    """Return an incident: irregular deploys reset a memory leak, until the deploys stop."""
    time_to_full = draw_log_uniform(rng, 2 * DAY, 2 * WEEK)
    baseline = rng.uniform(10, 35)
    deploy_count = rng.integers(4, 16)
    deploy_times = np.append(0, rng.uniform(0.1, 0.55, deploy_count).cumsum()) * time_to_full
    t = generate_sample_times(rng, deploy_times[-1] + 1.15 * time_to_full, time_to_full / 150)
    ys = baseline + (100 - baseline) * compute_event_ages(t, deploy_times) / time_to_full
    ys += generate_noise(rng, t, 0.1, 0.8)
    return build_series(rng, t, ys, horizon=rng.uniform(0.2, 0.35) * time_to_full)


def generate_solar_battery_deficit(rng):
    """Return an incident: a solar battery starts to recharge less each day than it discharges."""
    deficit_start = rng.uniform(10, 50) * DAY
    days_to_empty = rng.uniform(9, 16)
    t = generate_sample_times(rng, deficit_start + (days_to_empty + 3) * DAY, 30 * MINUTE)
    nightly_use = rng.uniform(15, 30)
    ys = np.interp(t % DAY, [0, 16 * HOUR, DAY], [0, nightly_use, 0])
    ys += generate_smooth_noise(rng, t, DAY)
    ys += 5 + (95 - nightly_use) * (t - deficit_start).clip(0) / (days_to_empty * DAY)
    ys += generate_noise(rng, t, 0.1, 0.6)
    return build_series(rng, t, ys, horizon=rng.uniform(3.5, 5) * DAY)


# Harmless series


def generate_certificate_renewals(rng):
    """Return a harmless series: a 90-day certificate is always renewed after 60 to 64 days."""
    t = generate_sample_times(rng, rng.uniform(300, 700) * DAY, 6 * HOUR)
    ages = compute_event_ages(t, generate_event_times(rng, t[-1], 60 * DAY, 64 * DAY))
    horizon = rng.choice([7, 14, 21]) * DAY
    return build_series(rng, t, ages // DAY / 90 * 100, horizon, first_check=130 * DAY)


def generate_capped_cache(rng):
    """Return a harmless series: a cache grows linearly to its capacity, and then stays constant."""
    horizon = draw_log_uniform(rng, HOUR, 2 * DAY)
    full_time = rng.uniform(1, 5) * horizon
    t = generate_sample_times(rng, full_time + rng.uniform(2, 5) * horizon, horizon / 80)
    ys = np.interp(t, [0, full_time], [rng.uniform(5, 30), rng.uniform(80, 93)])
    ys += generate_noise(rng, t, 0.03, 0.4)
    return build_series(rng, t, ys, horizon, first_check=full_time + 0.4 * horizon)


def generate_stable_heap(rng):
    """Return a harmless series: a heap is collected at irregular times, at about the same size."""
    horizon = draw_log_uniform(rng, 20 * MINUTE, 6 * HOUR)
    t = generate_sample_times(rng, rng.uniform(15, 40) * horizon, horizon / 100)
    collection_times = generate_event_times(rng, t[-1], 0.15 * horizon, 0.7 * horizon)
    cycle_indices, ages = find_latest_events(t, collection_times)
    troughs = rng.uniform(20, 45) + rng.uniform(-3, 3, len(collection_times))
    peaks = rng.uniform(75, 88) + rng.uniform(-1.5, 1.5, len(collection_times))
    cycle_lengths = np.diff(collection_times)[cycle_indices]
    ys = troughs[cycle_indices] + (peaks - troughs)[cycle_indices] * ages / cycle_lengths
    ys += generate_noise(rng, t, 0.05, 0.5)
    return build_series(rng, t, ys, horizon, first_check=6 * horizon)


def generate_draining_queue(rng):
    """Return a harmless series: batches enter a queue at irregular times, and are all processed."""
    horizon = draw_log_uniform(rng, 15 * MINUTE, 4 * HOUR)
    t = generate_sample_times(rng, rng.uniform(40, 90) * horizon, horizon / 50)
    arrival_times = generate_event_times(rng, t[-1], horizon, 3 * horizon)
    batch_indices, ages = find_latest_events(t, arrival_times)
    peak_age = rng.uniform(0.08, 0.25)  # in horizons, as is drained_age
    drained_age = rng.uniform(0.5, 1)
    queued_fractions = np.interp(ages / horizon, [0, peak_age, drained_age], [0, 1, 0])
    batch_sizes = rng.uniform(25, 55, len(arrival_times))
    ys = batch_sizes[batch_indices] * queued_fractions + rng.poisson(2, len(t)) * 0.5
    return build_series(rng, t, ys, horizon, first_check=20 * horizon)


def generate_balanced_solar_battery(rng):
    """Return a harmless series: a battery discharges by a random amount, and recharges, daily."""
    day_count = rng.integers(20, 80)
    t = generate_sample_times(rng, day_count * DAY, 20 * MINUTE)
    discharge_depths = rng.uniform(45, 65) + rng.uniform(-8, 8, day_count + 1)
    daily_profile = np.interp(t % DAY / HOUR, [0, 15, 21], [0, 1, 0])
    ys = 3 + daily_profile * discharge_depths[(t // DAY).astype(int)]
    ys += generate_noise(rng, t, 0.1, 0.7)
    return build_series(rng, t, ys, horizon=rng.uniform(6, 30) * HOUR, first_check=8 * DAY)


def generate_sump_pump_cycles(rng):
    """Return a harmless series: a pump empties a sump at a fixed level, with a varying inflow."""
    period = draw_log_uniform(rng, 30 * MINUTE, 2 * DAY)
    t = generate_sample_times(rng, rng.uniform(20, 60) * period, period / 50)
    cycle_counts = integrate_rates(
        t, (1 + 0.5 * generate_smooth_noise(rng, t, 3 * period)) / period
    )
    low_level = rng.uniform(10, 35)
    high_level = rng.uniform(75, 88)
    ys = np.interp(cycle_counts % 1, [0, 0.85, 1], [low_level, high_level, low_level])
    ys += generate_noise(rng, t, 0.1, 0.7)
    return build_series(rng, t, ys, horizon=rng.uniform(0.4, 2) * period, first_check=8 * period)


def generate_stable_level_near_threshold(rng):
    """Return a harmless series: a nearly constant level between 96 and 98.5."""
    horizon = draw_log_uniform(rng, 4 * HOUR, WEEK)
    t = generate_sample_times(rng, rng.uniform(15, 100) * horizon, horizon / 24)
    ys = rng.uniform(96, 98.5) + 0.15 * generate_smooth_noise(rng, t, horizon / 3)
    ys += generate_noise(rng, t, 0.005, 0.06)
    return build_series(rng, t, ys, horizon, first_check=4 * horizon)


def generate_recovery_after_peak(rng):
    """Return a harmless series: usage peaks just below the threshold; checks cover its fall."""
    horizon = draw_log_uniform(rng, 2 * HOUR, 2 * DAY)
    rise_start = rng.uniform(8, 50) * horizon
    peak_time = rise_start + rng.uniform(0.7, 3) * horizon
    recovery_end = peak_time + rng.uniform(2, 5) * horizon
    baseline = rng.uniform(30, 55)
    t = generate_sample_times(rng, recovery_end + horizon, horizon / 50)
    peak_level = rng.uniform(88, 96)
    ys = np.interp(t, [rise_start, peak_time, recovery_end], [baseline, peak_level, baseline])
    ys += generate_noise(rng, t, 0.05, 0.4)
    return build_series(rng, t, ys, horizon, first_check=peak_time + 0.3 * horizon)


def generate_retention_plateau(rng):
    """Return a harmless series: daily files accumulate until a retention period expires them.

    Each day's file is written before the oldest one is deleted.
    """
    retention_days = rng.integers(14, 35)
    retained_size = rng.uniform(45, 60)
    day_count = retention_days + rng.integers(20, 60)
    t = generate_sample_times(rng, day_count * DAY, HOUR)
    relative_file_sizes = rng.uniform(0.85, 1.15, day_count + 2)
    daily_totals = np.append(0, relative_file_sizes.cumsum()) * retained_size / retention_days
    written_size = np.interp(t / DAY, np.arange(len(daily_totals)), daily_totals)
    deleted_size = daily_totals[(t // DAY - retention_days).clip(0).astype(int)]
    ys = 22 + written_size - deleted_size + generate_noise(rng, t, 0.02, 0.2)
    horizon = rng.uniform(3, 10) * DAY
    return build_series(rng, t, ys, horizon, first_check=(retention_days + 5) * DAY)


def generate_release_level_shifts(rng):
    """Return a harmless series: each release moves memory to a new level, over a few readings."""
    horizon = draw_log_uniform(rng, 6 * HOUR, 3 * DAY)
    t = generate_sample_times(rng, rng.uniform(30, 70) * horizon, horizon / 50)
    release_times = generate_event_times(rng, t[-1], horizon, 5 * horizon)
    levels = rng.uniform(55, 72) + rng.uniform(-7, 7, len(release_times))
    rollout_length = rng.integers(2, 6)  # readings
    release_indices, _ = find_latest_events(t, release_times)
    moving_average = np.ones(rollout_length) / rollout_length
    ys = lfilter(moving_average, 1, levels[release_indices] - levels[0]) + levels[0]
    ys += generate_noise(rng, t, 0.05, 0.6)
    return build_series(rng, t, ys, horizon, first_check=12 * horizon)


def generate_quantized_stable_level(rng):
    """Return a harmless series: a stable level of 90 to 95, rounded up to integer percentages."""
    horizon = draw_log_uniform(rng, 6 * HOUR, WEEK)
    t = generate_sample_times(rng, rng.uniform(20, 80) * horizon, horizon / 24)
    ys = rng.integers(90, 96) + 0.8 * generate_smooth_noise(rng, t, horizon)
    ys += generate_noise(rng, t, 0.005, 0.1)
    return build_series(rng, t, np.ceil(ys), horizon, first_check=6 * horizon)


def generate_logarithmic_growth(rng):
    """Return a harmless series: a deduplicated store grows as the logarithm of its age."""
    horizon = draw_log_uniform(rng, DAY, 2 * WEEK)
    t = generate_sample_times(rng, rng.uniform(8, 30) * horizon, horizon / 24)
    growth = np.log1p(t / (rng.uniform(0.05, 0.5) * horizon))
    ys = 10 + rng.uniform(68, 80) * growth / growth[-1] + generate_noise(rng, t, 0.02, 0.3)
    return build_series(rng, t, ys, horizon, first_check=2 * horizon)


def generate_probe_dropouts(rng):
    """Return a harmless series: a stable gauge reads zero for short periods at irregular times."""
    horizon = draw_log_uniform(rng, HOUR, DAY)
    t = generate_sample_times(rng, rng.uniform(20, 70) * horizon, horizon / 50)
    dropout_times = generate_event_times(rng, t[-1], 1.5 * horizon, 7 * horizon)
    dropout_indices, ages = find_latest_events(t, dropout_times)
    dropout_lengths = rng.uniform(0.02, 0.4, len(dropout_times)) * horizon
    is_probe_up = ages > dropout_lengths[dropout_indices]
    ys = rng.uniform(65, 88) + generate_smooth_noise(rng, t, horizon)
    ys += generate_noise(rng, t, 0.05, 0.5)
    return build_series(rng, t, ys * is_probe_up, horizon, first_check=8 * horizon)


def generate_buffer_pool_restarts(rng):
    """Return a harmless series: after each restart, a buffer pool saturates at the same size."""
    horizon = draw_log_uniform(rng, 2 * HOUR, DAY)
    t = generate_sample_times(rng, rng.uniform(35, 70) * horizon, horizon / 60)
    uptimes = compute_event_ages(t, generate_event_times(rng, t[-1], 2 * horizon, 6 * horizon))
    pool_size = rng.uniform(62, 78)
    time_constant = rng.uniform(0.1, 0.5) * horizon
    ys = 10 + pool_size * np.tanh(uptimes / time_constant) + generate_noise(rng, t, 0.05, 0.5)
    return build_series(rng, t, ys, horizon, first_check=20 * horizon)


def generate_database_compactions(rng):
    """Return a harmless series: irregular compactions write temporary copies, then free them."""
    horizon = draw_log_uniform(rng, 3 * HOUR, 2 * DAY)
    t = generate_sample_times(rng, rng.uniform(30, 70) * horizon, horizon / 60)
    compaction_times = generate_event_times(rng, t[-1], 0.8 * horizon, 2.5 * horizon)
    compaction_indices, ages = find_latest_events(t, compaction_times)
    progress = ages / (rng.uniform(0.15, 0.4) * horizon)
    is_compacting = progress < rng.uniform(0.7, 1, len(compaction_times))[compaction_indices]
    ys = np.where(is_compacting, progress, 0) * rng.uniform(15, 28)
    ys += rng.uniform(45, 55) + 3 * t / t[-1]
    ys += generate_noise(rng, t, 0.03, 0.3)
    return build_series(rng, t, ys, horizon, first_check=14 * horizon)


def generate_annual_reservoir_cycle(rng):
    """Return a harmless series: a reservoir follows an annual sine of constant amplitude."""
    t = generate_sample_times(rng, rng.uniform(4.5, 8) * YEAR, DAY)
    ys = 45 + rng.uniform(28, 36) * np.sin(2 * np.pi * (t / YEAR + rng.random()))
    ys += 3 * generate_smooth_noise(rng, t, 40 * DAY) + generate_noise(rng, t, 0.1, 0.6)
    return build_series(rng, t, ys, horizon=rng.uniform(20, 75) * DAY, first_check=3 * YEAR)


# The keys are the printed row labels. A scenario's seed depends on its index in its table.
INCIDENTS = {
    "certificate lapses": generate_certificate_expiry,
    "inodes compound": generate_exponential_inode_growth,
    "heap floor rises": generate_leaking_heap,
    "consumer dies": generate_consumer_failure,
    "battery knee": generate_accelerating_battery_drain,
    "delivery missed": generate_missed_tank_refill,
    "backups pile up": generate_unpruned_backups,
    "cleanup buys little": generate_growth_after_small_cleanup,
    "import takes the headroom": generate_growth_after_bulk_import,
    "fills through an outage": generate_fill_during_outage,
    "new host fills": generate_new_host_fill,
    "weekly dump outgrows": generate_growing_weekly_dump,
    "last percents": generate_slow_fill_near_threshold,
    "fills with failed reads": generate_fill_with_zero_readings,
    "leak outlives deploys": generate_leak_after_last_deploy,
    "solar falls behind": generate_solar_battery_deficit,
}
HARMLESS = {
    "certificate renews": generate_certificate_renewals,
    "cache reaches its cap": generate_capped_cache,
    "healthy heap": generate_stable_heap,
    "queue drains": generate_draining_queue,
    "solar keeps up": generate_balanced_solar_battery,
    "float switch": generate_sump_pump_cycles,
    "nearly full and still": generate_stable_level_near_threshold,
    "near miss recedes": generate_recovery_after_peak,
    "retention holds": generate_retention_plateau,
    "releases move the level": generate_release_level_shifts,
    "whole percent flickers": generate_quantized_stable_level,
    "growth tapers": generate_logarithmic_growth,
    "probe drops out": generate_probe_dropouts,
    "restarts refill the pool": generate_buffer_pool_restarts,
    "compactions": generate_database_compactions,
    "reservoir through the years": generate_annual_reservoir_cycle,
}
