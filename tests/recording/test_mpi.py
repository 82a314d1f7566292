"""To try another MPI, set OVERLACE_TEST_MPI to an environment that has it and mpi4py."""

import os
import pickle
import re
import sys
from pathlib import Path

import polars as pl
import pytest

from overlace.recording.compiling import built_collector, sources_of
from tests.recording.collected import PROGRAMS, collected, run

TOOLS = Path(os.environ.get("OVERLACE_TEST_MPI", sys.prefix), "bin")
COMPILERS = [name for name in ("mpicc", "mpicc_abi") if (TOOLS / name).exists()]


def on_two_ranks(folder, *command):
    """Give each rank's messages with their calls' names, and its calls."""
    preload = built_collector("mpi")
    run(TOOLS / "mpiexec", "-n", 2, *command, OVERLACE_RECORDING=folder, LD_PRELOAD=preload)
    ranks = []
    for tables in collected(folder):
        calls = tables["calls"]
        began = calls.select("correlation", began="name", began_on="thread")
        ended = calls.select(done_correlation="correlation", ended="name", ended_on="thread")
        messages = (
            tables["messages"]
            .join(began, on="correlation", how="left", maintain_order="left")
            .join(ended, on="done_correlation", how="left", maintain_order="left")
            .with_columns(pl.col("began", "ended").str.strip_prefix("MPI_"))
        )
        ranks.append((messages, calls))
    assert len(ranks) == 2
    return ranks


@pytest.fixture(scope="module", params=COMPILERS)
def c_ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    run(TOOLS / request.param, PROGRAMS / "mpi_messages.c", "-pthread", "-o", folder / "program")
    return on_two_ranks(folder, folder / "program")


@pytest.fixture(scope="module")
def python_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi4py")
    return on_two_ranks(folder, TOOLS / "python", PROGRAMS / "mpi_collectives.py")


def tagged(messages, first, last):
    return messages.filter(pl.col("tag").is_between(first, last))


def listed(messages):
    return messages.select("kind", "tag", "bytes", "began", "ended").rows()


def test_blocking_messages_have_their_actual_peer_tag_and_size(c_ranks):
    own = [
        [("send", 1, 12, "Send", "Send"), ("receive", 2, 16, "Recv", "Recv")],
        [("receive", 1, 12, "Recv", "Recv"), ("send", 2, 16, "Ssend", "Ssend")],
    ]
    for rank, (messages, _) in enumerate(c_ranks):
        assert listed(tagged(messages, 1, 9)) == own[rank] + [
            (kind, tag, size, name, name)
            for tag, size, name in [(3, 20, "Sendrecv"), (4, 24, "Sendrecv_replace")]
            for kind in ("send", "receive")
        ]
        assert set(tagged(messages, 1, 199)["peer"]) == {1 - rank}


def test_a_request_names_the_calls_that_began_and_ended_it(c_ranks):
    for messages, _ in c_ranks:
        assert listed(tagged(messages, 10, 29)) == [
            ("send", 10, 4, "Isend", "Waitany"),
            ("send", 11, 8, "Isend", "Wait"),
            ("receive", 10, 4, "Irecv", "Waitsome"),
            ("receive", 11, 8, "Irecv", "Testany"),
            ("send", 12, 28, "Isend", None),
            ("receive", 12, 28, "Mprobe", "Testsome"),
            *[(kind, 20, 32, "Startall", "Waitall") for kind in ("receive", "send")] * 2,
        ]
        many = tagged(messages, 100, 199)
        assert many["tag"].to_list() == [tag for tag in range(100, 140) for _ in range(2)]
        assert many["done_correlation"].n_unique() == 1


def test_vain_polls_and_messages_that_never_travel_are_left_out(c_ranks):
    for messages, calls in c_ranks:
        # Null peers, a cancelled receive and a failed send would add to these.
        assert messages.height == 6 + 10 + 8 + 2 + 80 + 300
        polls = calls.filter(pl.col("name").str.contains("Test|Iprobe"))
        assert polls["name"].to_list() == ["MPI_Testany", "MPI_Testsome"]
        assert calls["name"].gather([0, -1]).to_list() == ["MPI_Init_thread", "MPI_Finalize"]


def test_members_agree_on_distinct_numbers_for_communicators(c_ranks):
    numbers = [tagged(messages, 30, 33)["communicator"].to_list() for messages, _ in c_ranks]
    assert numbers[0] == numbers[1]
    assert len({0, *numbers[0]}) == 5
    assert set(tagged(c_ranks[0][0], 1, 29)["communicator"]) == {0}


def test_collectives_read_only_the_arguments_that_count(c_ranks):
    for (messages, _), gathered_bytes in zip(c_ranks, (4, 12), strict=True):
        collectives = messages.filter(kind="collective").select("began", "bytes", "members")
        assert collectives.rows() == [("Gatherv", gathered_bytes, 2), ("Allreduce", 16, 2)]


def test_each_thread_completes_its_own_requests(c_ranks):
    for rank, (messages, _) in enumerate(c_ranks):
        threads = tagged(messages, 200, 202).group_by("tag", "began_on", "ended_on", "peer").len()
        assert threads.select("peer", "len").rows() == [(rank, 100)] * 3
        assert threads["began_on"].equals(threads["ended_on"])


def test_mpi4py_objects_are_messages(python_ranks):
    size = len(pickle.dumps(b"x" * 1000, pickle.HIGHEST_PROTOCOL))
    assert [listed(tagged(messages, 5, 5)) for messages, _ in python_ranks] == [
        [("send", 5, size, "Send", "Send")],
        [("receive", 5, size, "Mprobe", "Mrecv")],
    ]


def test_every_collective_has_its_share_of_bytes(python_ranks):
    for (messages, _), own in zip(python_ranks, (1, 3), strict=True):
        ints = {
            **{"Barrier": 0, "Bcast": 2, "Reduce": 3, "Allreduce": 4, "Scan": 5, "Exscan": 6},
            **{"Gather": 7, "Gatherv": own, "Allgather": 8, "Allgatherv": own},
            **{"Scatter": 9, "Scatterv": own, "Alltoall": 10, "Alltoallv": 2 * own},
            **{"Alltoallw": 4, "Reduce_scatter": 4, "Reduce_scatter_block": 22},
        }
        assert messages.filter(kind="collective").select("began", "ended", "bytes").rows() == [
            *((name, name, 4 * count) for name, count in ints.items()),
            *((f"I{name.lower()}", "Wait", 4 * count) for name, count in ints.items()),
        ]


def test_isendrecv_is_two_messages(python_ranks):
    if python_ranks[0][1].filter(name="MPI_Isendrecv").is_empty():
        pytest.skip("needs MPI 4")
    for rank, (messages, _) in enumerate(python_ranks):
        both = messages.filter(began="Isendrecv").select("kind", "peer", "tag", "bytes")
        assert both.rows() == [("send", 1 - rank, 6, 4), ("receive", 1 - rank, 6, 4)]


def test_a_process_without_mpi_is_left_alone(tmp_path):
    done = run(
        "sh", "-c", "echo a | cat", OVERLACE_RECORDING=tmp_path, LD_PRELOAD=built_collector("mpi")
    )
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("a\n", "", [])


def test_an_unknown_mpi_still_gets_its_calls(tmp_path):
    (tmp_path / "serial.c").write_text(
        "int MPI_Init(void *a, void *b) { return 0; } int MPI_Barrier(int c) { return c + 1; }"
    )
    (tmp_path / "main.c").write_text(
        "int MPI_Init(void *, void *), MPI_Barrier(int);"
        "int main(void) { return MPI_Init(0, 0) || MPI_Barrier(41) != 42; }"
    )
    run("cc", "-shared", "-fPIC", tmp_path / "serial.c", "-o", tmp_path / "serial.so")
    run("cc", tmp_path / "main.c", tmp_path / "serial.so", "-o", tmp_path / "main")
    run(tmp_path / "main", OVERLACE_RECORDING=tmp_path, LD_PRELOAD=built_collector("mpi"))
    (events,) = tmp_path.glob("*.events")
    assert b"MPI calls were not recorded" in events.read_bytes()


def test_each_wrapper_s_signature_fits_the_real_prototype():
    meanings = {
        "bB": r"void \*\w*buf",
        "nN": r"(int|MPI_Count) \w*count$",
        "vV": r"counts\[\]",
        "o": r"displs\[\]",
        "tT": r"MPI_Datatype \w+$",
        "W": r"recvtypes\[\]",
        "p": "int dest",
        "P": "int source",
        "gG": r"int \w*tag",
        "@": "int root",
        "c": r"MPI_Comm \w",
        "C": r"MPI_Comm \*",
        "r": "MPI_Request",
        "s": "MPI_Status",
        "m": "MPI_Message",
        "f": "flag",
        "k": "outcount",
        "i": "indx|indices",
        ".": "",
    }
    patterns = {letter: pattern for letters, pattern in meanings.items() for letter in letters}
    header = Path(sys.prefix, "include/mpi_proto.h").read_text()
    source = "".join(path.read_text() for path in sources_of("mpi"))
    wrappers = re.findall(r'^WRAP(_BOTH)?\((\w+), \d+, "(.+)"', source, re.MULTILINE)
    assert len(wrappers) > 80
    for has_large_form, name, letters in wrappers:
        for suffix in ("", "_c") if has_large_form else ("",):
            parameters = re.search(rf"int MPI_{name}{suffix}\((.*?)\)", header, re.DOTALL)[1]
            for letter, parameter in zip(letters, parameters.split(","), strict=True):
                assert re.search(patterns[letter], parameter), (name, letter, parameter)
