import time
from dataclasses import fields

import numpy as np
import pytest

from overlace.costs.kernels.block_size import advise_block_size
from overlace.costs.kernels.clocks import Clocks, clock_steps, parse_clocks
from overlace.costs.kernels.counts import COUNTS, Launches
from overlace.costs.kernels.metric_names import counts_from_metrics, missing_counts
from overlace.costs.kernels.metric_table import ncu_metrics
from overlace.costs.kernels.model import BOUNDS, predict_kernels
from overlace.costs.kernels.scaling import rescaled_ns
from overlace.costs.power import idle_power_w, is_power_fitted, kernel_power_w, power_limit_w
from overlace.errors import OverlaceError
from overlace.hardware.catalog import builtin_devices, find_device

A100, H100 = find_device("a100"), find_device("h100")
FULL = {"blocks": 108_000, "threads_per_block": 256}
STREAMING = Launches.of(
    **FULL, warp_instructions=2e7, shared_transactions=0, l2_bytes=2e9, dram_bytes=2e9
)
COMPUTING = Launches.of(
    **FULL, warp_instructions=1e9, shared_transactions=0, l2_bytes=0, dram_bytes=0
)
DEVICES = builtin_devices()


def moved(launches, after, measured_ns=None, **options):
    measured_ns = predict_kernels(A100, launches).time_ns if measured_ns is None else measured_ns
    result = rescaled_ns(measured_ns, launches, before=(A100, None), after=after, **options)
    return [float((ns / measured_ns)[0]) for ns in result]


@pytest.mark.parametrize(
    ("counts", "bound"),
    [
        ({"dram_bytes": 1e10}, "dram"),
        ({"warp_instructions": 1e10}, "issue"),
        ({"fp64_flops": 1e12}, "fp64"),
        ({"tensor_flops": 1e13}, "tensor"),
        ({"special_instructions": 1e11}, "special"),
        ({"shared_transactions": 1e9}, "shared"),
        ({"l2_bytes": 1e11, "dram_bytes": 0}, "l2"),
        ({"atomic_sectors": 1e7, "atomic_addresses": 1}, "atomics"),
        ({"warp_instructions": 1e6, "blocks": 1, "threads_per_block": 32}, "latency"),
        ({"warp_instructions": 10, "blocks": 1}, "launch"),
    ],
)
def test_the_resource_in_most_demand_is_the_bound(counts, bound):
    assert BOUNDS[predict_kernels(A100, Launches.of(**FULL | counts)).bound[0]] == bound


def test_a_streaming_kernel_runs_a_little_below_the_peak_bandwidth():
    assert 0.8 < 2e9 / predict_kernels(A100, STREAMING).time_ns[0] / 1555 < 1


def test_one_block_more_than_the_sms_doubles_the_time():
    blocks = np.array([108, 109])
    launches = Launches.of(blocks=blocks, threads_per_block=1024, fp64_flops=blocks * 1e9)

    predicted = predict_kernels(A100, launches)

    assert predicted.time_ns[1] / predicted.time_ns[0] == pytest.approx(2, rel=0.03)
    assert predicted.tail_share[1] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.key)
def test_any_mix_of_known_counts_gives_ordered_times_and_a_possible_power(device):
    random = np.random.default_rng(0)
    counts = {name: random.choice([np.nan, 0, 1, 1e6, 1e12], 300) for name in COUNTS}
    launches = Launches.of(
        blocks=random.choice([0, 1, 1e3, 2e9], 300),
        threads_per_block=random.choice([0, 1, 100, 1024], 300),
        **counts,
    ).extended(Launches.of(blocks=[0, 7]))

    predicted = predict_kernels(device, launches)
    likely, low, high = rescaled_ns(5e4, launches, before=(device, None), after=(H100, Clocks(900)))
    power_w = kernel_power_w(device, launches, predicted.time_ns)

    counted = predicted.take(launches.has_counts)
    assert np.all((counted.low_ns < counted.time_ns) & (counted.time_ns < counted.high_ns))
    assert np.all(counted.utilisation <= 1)
    assert np.isnan(predicted.time_ns[-2:]).all()
    assert np.all((low > 0) & (low <= likely) & (likely <= high) & np.isfinite(high))
    assert np.all((idle_power_w(device) < power_w) & (power_w <= power_limit_w(device)))


def test_no_launches_give_empty_results():
    none = Launches.of(blocks=[])

    assert len(predict_kernels(A100, none)) == len(advise_block_size(A100, none)) == 0
    assert len(rescaled_ns([], none, before=(A100, None), after=(H100, None)).likely_ns) == 0


def test_ten_thousand_kernels_take_under_a_second():
    launches = STREAMING.take(np.zeros(10_000, dtype=np.int64))
    start = time.process_time()

    rescaled_ns(
        predict_kernels(A100, launches).time_ns, launches, before=(A100, None), after=(H100, None)
    )
    advise_block_size(A100, launches)

    assert time.process_time() - start < 1


def test_each_clock_moves_only_the_kernels_that_it_bounds():
    slow_core, slow_memory = (A100, Clocks(1128)), (A100, Clocks(1410, 972))

    assert moved(COMPUTING, slow_core)[0] == pytest.approx(1.25, abs=0.01)
    assert moved(COMPUTING, slow_memory)[0] == pytest.approx(1, abs=0.01)
    assert moved(STREAMING, slow_core)[0] == pytest.approx(1, abs=0.03)
    assert moved(STREAMING, slow_memory)[0] == pytest.approx(1.25, abs=0.03)


def test_time_that_traffic_cannot_explain_follows_the_core_clock():
    launches = Launches.of(**FULL, dram_bytes=2e9)

    assert moved(launches, (A100, Clocks(705)), measured_ns=2e7)[0] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("launches", [STREAMING, Launches.of(**FULL)])
def test_no_change_keeps_the_time_exactly(launches):
    assert moved(launches, (A100, None), 12_345.0, threads_per_block=256) == pytest.approx(
        [1, 1, 1]
    )


def test_without_counts_the_range_spans_both_ratios_and_shapes_narrow_it():
    launches = Launches.of(**FULL)
    shapes = {"flops": np.array([2.5e11]), "bytes": np.array([1e7]), "precision": ["bf16"]}

    _, low, high = moved(launches, (H100, None), 1e6)
    product, product_low, product_high = moved(launches, (H100, None), 1e6, **shapes)

    assert low < 19.49 / 66.91 < 1555 / 3352 < high
    assert product == pytest.approx(312 / 989.4, rel=0.03)
    assert product_high / product_low < high / low


def test_power_rises_faster_than_the_clock_above_the_knee():
    v100 = find_device("v100")
    above_idle_w = [
        kernel_power_w(v100, COMPUTING, 1.2e10 / mhz, Clocks(mhz))[0]
        - idle_power_w(v100, Clocks(mhz))
        for mhz in (700, 1400)
    ]

    assert above_idle_w[1] > 2.2 * above_idle_w[0]
    assert is_power_fitted(v100)
    assert not is_power_fitted(H100)


def test_both_profilers_names_give_the_same_counts_and_rates_are_ignored():
    def counts(**metrics):
        return counts_from_metrics(
            {k.replace("_DOT_", "."): np.array([v]) for k, v in metrics.items()}
        )

    nvprof, ignored = counts(
        inst_executed=9, dram_read_transactions=2, dram_write_transactions=1, ipc=3
    )
    ncu, _ = counts(
        sm__inst_executed_DOT_sum=9, dram__bytes_read_DOT_sum=64, dram__bytes_write_DOT_sum=32
    )

    assert nvprof == ncu == {"warp_instructions": 9, "dram_bytes": 96, "dram_write_bytes": 32}
    assert ignored == ["ipc"]


def test_the_metrics_asked_for_supply_every_missing_count():
    names = ncu_metrics(missing_counts(Launches.of(**FULL)))

    counts, ignored = counts_from_metrics(dict.fromkeys(names, np.ones(1)))

    assert counts.keys() <= {field.name for field in fields(Launches)}
    assert names
    assert missing_counts(Launches.of(**counts)) == ignored == []


def test_clocks_are_parsed_and_checked_against_the_device():
    assert parse_clocks("1410:1215") == Clocks(1410, 1215)
    assert clock_steps(A100)[0] == parse_clocks("1410 MHz")
    for text in ("", "fast", "0", "nan", "1:2:3", "1410:"):
        with pytest.raises(OverlaceError, match="CORE:MEMORY"):
            parse_clocks(text)
    with pytest.raises(OverlaceError, match=r"cannot run a core clock of 1\.4 MHz"):
        predict_kernels(A100, STREAMING, Clocks(1.4))


def test_atomics_on_one_address_take_turns_and_spread_ones_do_not():
    launches = Launches.of(**FULL, atomic_sectors=1e7, atomic_addresses=[1, 1e6])

    contended_ns, spread_ns = predict_kernels(A100, launches).time_ns

    assert contended_ns == pytest.approx(1e7 * 3 / 1.41, rel=0.01)
    assert spread_ns < contended_ns / 30
    assert predict_kernels(A100, Launches.of(**FULL, atomic_sectors=1e7)).high_ns > contended_ns


@pytest.mark.parametrize("count", ["barriers", "l1_lines", "l1_wavefronts", "l2_requests"])
def test_barriers_and_scattered_requests_cost_time(count):
    launches = Launches.of(**FULL, warp_instructions=1e8, **{count: [1, 3e8]})

    few_ns, many_ns = predict_kernels(A100, launches).time_ns

    assert many_ns > 2 * few_ns
