from overlace.formats.detect import read_trace
from tests.formats.sqlite_files import global_id, nsys_export, nsys_work

NAMES = ["Isend", "Recv_init", "Start", "Waitall", "Allreduce", "Send"]


def event(name, **columns):
    at = NAMES.index(name)
    times = {"start": 100 + 10 * at, "end": 105 + 10 * at}
    return times | {"globalTid": global_id(5, 6), "textId": at} | columns


def test_mpi_tables_give_calls_messages_and_the_rank(tmp_path):
    group = {"rank": 3, "timestamp": 1, "groupRoot": 0}
    path = nsys_export(
        tmp_path / "t",
        {at: f"MPI_{name}" for at, name in enumerate(NAMES)},
        kernel=[nsys_work()],
        MPI_RANKS=[{"globalTid": global_id(5, 6), "rank": 3}],
        MPI_COMMUNICATORS=[
            group | {"commHandle": 80, "localRank": 3, "size": 4, "groupRootUid": 0},
            group | {"commHandle": 81, "localRank": 1, "size": 2, "groupRootUid": 1},
        ],
        MPI_P2P_EVENTS=[
            event("Isend", commHandle=80, remoteRank=2, size=64, requestHandle=1),
            event("Recv_init", commHandle=80, remoteRank=0, size=32, requestHandle=2),
            event("Send", commHandle=81, remoteRank=0, size=8),
        ],
        MPI_START_WAIT_EVENTS=[
            event("Start", requestHandle=2),
            *(event("Waitall", requestHandle=handle) for handle in (1, 2)),
        ],
        MPI_COLLECTIVES_EVENTS=[event("Allreduce", commHandle=81)],
    )

    trace = read_trace(path)

    name = dict(zip(trace.calls["correlation"], NAMES, strict=True))
    columns = ("correlation", "done_correlation", "kind", "communicator", "peer", "members")
    rows = trace.messages.select(columns).rows()
    assert [(name[begun], name[done], *rest) for begun, done, *rest in rows] == [
        ("Isend", "Waitall", "send", 0, 2, None),
        ("Start", "Waitall", "receive", 0, 0, None),
        ("Allreduce", "Allreduce", "collective", 1, None, 2),
        ("Send", "Send", "send", 1, None, None),
    ]
    assert (trace.activities["rank"][0], trace.messages["rank"][0], trace.job_ranks) == (3, 3, 4)
    assert "members" in trace.notes[0]
