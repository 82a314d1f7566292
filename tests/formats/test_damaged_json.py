import gzip
import re
import zlib
from unittest import mock

import pytest

import overlace
from overlace.formats import limits
from overlace.formats.detect import read_trace
from overlace.formats.json_trace import events as json_events

EPOCH_US = 1_600_000_000_000_000
BEFORE = b'{"schemaVersion": 1, "distributedInfo": {"rank": 3, "backend": "nccl"}, "load": 1.5,\n'
AFTER = b'\n], "traceName": "run.json", "share": 1.5, "baseTimeNanoseconds": 1000000007\n}'


def event(index):
    return (
        b'{\n "ph": "X", "cat": "kernel", "name": "k%d", "pid": 0, "tid": 7,\n'
        b' "ts": %d.001, "dur": 2.125,\n "args": {"bytes": 64, "blocks per SM": 3.25, '
        b'"grid": [4,4,1], "list": [{"name": 1}, {"name": 2}], "correlation": %d}\n}'
    ) % (index, EPOCH_US + 10 * index, index)


def row(index, name=None):
    start_ns = (EPOCH_US + 10 * index) * 1000 + 1 + 1_000_000_007
    return (name or f"k{index}", start_ns, start_ns + 2125, 4, 4, index, 3)


def rows(trace):
    columns = ("name", "start_ns", "end_ns", "grid_x", "grid_y", "correlation", "rank")
    return trace.activities.select(columns).rows()


def document(events, before=BEFORE, after=AFTER):
    return before + b'"traceEvents": [\n' + b",\n".join(events) + after


EVENTS = [event(index) for index in range(6)]
CLEAN = document(EVENTS)


@pytest.fixture
def read(tmp_path):
    def read(data, chunk_bytes=json_events.CHUNK_BYTES):
        (path := tmp_path / "t.json").write_bytes(data)
        with mock.patch.object(json_events, "CHUNK_BYTES", chunk_bytes):
            return read_trace(path)

    return read


@pytest.mark.parametrize(
    ("written", "name", "fault"),
    [
        (rb"C:\my\net.py", r"C:\my\net.py", "bare backslashes"),
        (b"C:\\dir\\", "C:\\dir\\", "bare backslashes"),
        (b'say "hi", twice', 'say "hi", twice', "quotes"),
        (b'{"a": "b", "c": 3,25}', '{"a": "b", "c": 3,25}', "quotes"),
        (b"two\nlines", "two\nlines", "control characters"),
        (b"caf\xe9", "caf\ufffd", "not UTF-8"),
        (rb"half \ud800", r"half \ud800", "bare backslashes"),
    ],
)
def test_a_damaged_name_is_kept_and_its_place_reported(read, written, name, fault):
    for index, chunk_bytes in ((0, 10_000), (2, 61), (5, 333)):
        data = CLEAN.replace(b'"k%d"' % index, b'"%b"' % written)
        trace = read(data, chunk_bytes)

        assert rows(trace) == [row(i, name if i == index else None) for i in range(6)]
        (note,) = trace.notes
        assert fault in note and f"at byte {CLEAN.index(EVENTS[index]):,})" in note


@pytest.mark.parametrize(
    ("clean", "damaged", "fault"),
    [
        (b"3.25", b"3,25", "decimal comma"),
        (b".001", b",001", "decimal comma"),
        (b"2.125", b"2,125", "decimal comma"),
        (b"3.25", b"inf", "inf or nan"),
        (b"3.25", b"-nan(ind)", "inf or nan"),
        (b"3.25", b"[1, NaN]", "inf or nan"),
        (b'"tid": 7,', b'"tid": 7', "broken syntax"),
    ],
)
def test_damage_in_every_event_leaves_times_and_grids_exact(read, clean, damaged, fault):
    for chunk_bytes in (97, 10_000):
        trace = read(CLEAN.replace(clean, damaged), chunk_bytes)

        assert rows(trace) == [row(index) for index in range(6)]
        (note,) = trace.notes
        assert re.search(f"6 events had .*{fault}.* and 3 more", note)


def test_the_usual_faults_do_not_use_up_the_slow_repairs(read):
    events = [event(index).replace(b"3.25", (b"3,25", b"inf")[index % 2]) for index in range(3000)]
    with mock.patch.object(limits, "MOST_REPAIRS", 0):
        assert rows(read(document(events))) == [row(index) for index in range(3000)]


def test_a_comma_that_may_group_digits_is_not_guessed_at(read):
    trace = read(CLEAN.replace(b'"bytes": 64', b'"bytes": 1,024', 1))

    assert trace.activities["bytes"].to_list() == [None, 64, 64, 64, 64, 64]
    assert "may group digits" in trace.notes[0]


@pytest.mark.parametrize(
    "damaged",
    [
        EVENTS[2][:60],
        EVENTS[2].replace(b"2.125", b"2#125"),
        EVENTS[2].replace(b"2.125", b"2\0\0\0\0"),
        b"Killed by signal 9",
        b"]",
        b'{"ph": "X", "args": 7}',
    ],
)
def test_an_event_beyond_repair_costs_no_other(read, damaged):
    trace = read(CLEAN.replace(EVENTS[2], damaged), 150)

    assert rows(trace) == [row(index) for index in (0, 1, 3, 4, 5)]
    assert f"at byte {CLEAN.index(EVENTS[2])})" in trace.notes[0]


@pytest.mark.parametrize(
    ("clean", "damaged"),
    [
        (b"run.json", rb"C:\my\run.json"),
        (b"run.json", b'a "b" \xff'),
        (b"nccl", b"nc\ncl"),
        (b'"load": 1.5', b'"load": 1,5'),
        (b'"share": 1.5', b'"share": nan'),
        (b'"rank": 3,', b'"rank": 3'),
        (b'"share": 1.5', b'"share": ["a "b" c", {]'),
    ],
)
def test_damage_in_the_keys_beside_the_events_costs_no_other_key(read, clean, damaged):
    trace = read(CLEAN.replace(clean, damaged), 70)

    assert rows(trace) == [row(index) for index in range(6)]
    assert "the keys beside the events, from byte" in trace.notes[0]


def test_a_cut_anywhere_keeps_what_is_whole_and_no_cut_number(read):
    base_end = CLEAN.index(b"1000000007") + 11
    for cut in [
        *range(CLEAN.index(EVENTS[4]), len(CLEAN), 13),
        base_end - 2,
        base_end - 1,
        base_end,
    ]:
        trace = read(CLEAN[:cut], 200)

        whole = [index for index in range(6) if EVENTS[index] in CLEAN[:cut]]
        lost_ns = 1_000_000_007 * (cut < base_end)
        assert trace.activities["start_ns"].to_list() == [row(i)[1] - lost_ns for i in whole]
        assert len(trace.notes) == 1 and "is cut short" in trace.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_cut_gzip_file_gives_everything_up_to_the_cut(read, encoding):
    packed = gzip.compress(document(map(event, range(400))).decode().encode(encoding))
    cut = packed[: len(packed) // 2]
    text = zlib.decompressobj(31).decompress(cut).decode(encoding, "ignore")
    trace = read(cut)

    assert trace.activities.height == text.count("}\n}") > 100
    assert "is cut short" in trace.notes[0]


def test_a_gzip_file_that_fails_its_checksum_is_refused(read):
    packed = gzip.compress(CLEAN)
    with pytest.raises(overlace.OverlaceError, match="damaged gzip"):
        read(packed[:-8] + b"0000" + packed[-4:])


def test_a_cut_before_the_first_event_is_named(read):
    with pytest.raises(overlace.OverlaceError, match=r"no whole event.*cut short"):
        read(CLEAN[:150])


@pytest.mark.parametrize("start", [b"0", b"9" * 30, b"4000000000000000", b"[1, 2]", b"-5"])
def test_a_kernel_without_a_possible_time_is_counted_and_kept_out_of_the_span(read, start):
    trace = read(CLEAN.replace(b"%d.001" % (EPOCH_US + 20), start))

    assert rows(trace) == [row(index) for index in (0, 1, 3, 4, 5)]
    assert trace.notes == ("Left out 1 device activity without a valid time.",)


def test_impossible_ids_and_figures_are_left_out(read):
    data = CLEAN.replace(b'"bytes": 64', b'"device": 99999999999', 1)
    trace = read(data.replace(b'"bytes": 64', b'"bytes": -1', 1))

    assert trace.activities["bytes"].to_list() == [None, 64, 64, 64, 64]
    assert "impossible rank or device" in trace.notes[0] and '"bytes" of 1' in trace.notes[1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN[:150] + b"x" * (3 << 20), "more than 1 MiB without a whole event"),
        (document([b" " * (3 << 20)]), "more than 1 MiB without a whole event"),
        (gzip.compress(document([EVENTS[0]] * 20_000)), "more than 200 times its size"),
        (CLEAN.replace(b"3.25", b"[" * 100_000), "nested more than 200 levels"),
        (CLEAN.replace(b'"rank": 3', b'"rank": 100000'), "limit is 100,000 ranks"),
        (document([b'{"ph": ?'] * 200), "more than 100 unreadable events"),
    ],
    ids=["endless text", "whitespace", "bomb", "nesting", "ranks", "unreadable"],
)
def test_past_a_limit_the_refusal_names_it(read, data, message):
    small = {"MOST_EVENT_BYTES": 1 << 20, "ANY_RATIO_UP_TO_BYTES": 1 << 20}
    with (
        mock.patch.multiple(limits, **small, MOST_UNREADABLE_PIECES=100),
        pytest.raises(overlace.OverlaceError, match=message),
    ):
        read(data)


def test_nesting_up_to_the_limit_is_read(read):
    levels = limits.NESTING_LEVELS

    assert len(rows(read(CLEAN.replace(b"3.25", b"[" * levels + b"]" * levels)))) == 6


@pytest.mark.parametrize("base", [b"1000000007.0", b"1.000000007e9", b'"1000000007"'])
def test_the_base_time_counts_however_it_is_spelt(read, base):
    assert rows(read(CLEAN.replace(b"1000000007", base))) == [row(index) for index in range(6)]
