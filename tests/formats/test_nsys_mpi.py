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


def rank_1_of_4(path, names, copies=(), **tables):
    """Laid out as Nsight Systems 2026.1 does. Handle 80 is the world, and 81 its odd ranks."""
    groups = [
        {"rank": 1, "commHandle": 80, "localRank": 1, "size": 4, "commUid": 1},
        {"rank": 1, "commHandle": 81, "localRank": 0, "size": 2, "commUid": 4},
        {"rank": 3, "commHandle": 81, "localRank": 1, "size": 2, "commUid": 4},
        *copies,
    ]
    export = nsys_export(
        path,
        {at: f"MPI_{name}" for at, name in enumerate(names)},
        kernel=[nsys_work()],
        MPI_RANKS=[{"globalTid": global_id(5, 6), "rank": 1}],
        MPI_COMMUNICATORS=[group | {"timestamp": at} for at, group in enumerate(groups)],
        **tables,
    )
    return read_trace(export)


def call(name_id, start, end, **columns):
    return {"start": start, "end": end, "globalTid": global_id(5, 6), "textId": name_id} | columns


def test_a_sendrecv_is_one_call_with_a_send_and_a_receive(tmp_path):
    trace = rank_1_of_4(
        tmp_path / "t",
        ["Sendrecv", "Send"],
        MPI_P2P_EVENTS=[
            call(0, 100, 100, commHandle=80, remoteRank=2, size=16),
            call(0, 100, 150, commHandle=80, remoteRank=0, size=12),
            call(0, 200, 250, commHandle=80, remoteRank=3, size=8),  # Both ways alike.
            call(0, 300, 300, commHandle=80, size=0),  # To MPI_PROC_NULL.
            call(0, 300, 350, commHandle=80, remoteRank=0, size=28),
        ],
        MPI_OTHER_EVENTS=[call(1, 400, 401)],  # To MPI_PROC_NULL.
    )

    assert (trace.calls["end_ns"] - trace.calls["start_ns"]).to_list() == [50, 50, 50, 1]
    assert trace.messages.select("kind", "peer", "bytes").rows() == [
        ("send", 2, 16),
        ("receive", 0, 12),
        ("send", 3, 8),
        ("receive", 3, 8),
        ("receive", 0, 28),
    ]


def test_a_copied_communicator_has_its_parents_members(tmp_path):
    trace = rank_1_of_4(
        tmp_path / "t",
        ["Send", "Barrier"],
        copies=[
            {"rank": 1, "commHandle": handle, "parentHandle": handle - 1, "commUid": handle}
            for handle in (82, 83)
        ],
        MPI_P2P_EVENTS=[call(0, 100, 110, commHandle=83, commUid=83, remoteRank=1)],
        MPI_COLLECTIVES_EVENTS=[call(1, 200, 210, commHandle=83, commUid=83)],
    )

    rows = trace.messages.select("communicator", "peer", "members").rows()
    assert rows == [(83, 3, None), (83, None, 2)]


def test_a_later_wait_on_the_same_handle_does_not_complete_a_message(tmp_path):
    trace = rank_1_of_4(
        tmp_path / "t",
        ["Irecv", "Wait"],
        MPI_P2P_EVENTS=[call(0, 100, 110, commHandle=80, remoteRank=0, requestHandle=7)],
        MPI_START_WAIT_EVENTS=[call(1, at, at + 10, requestHandle=7) for at in (200, 300)],
    )

    assert trace.messages["done_correlation"].to_list() == [trace.calls["correlation"][1]]
