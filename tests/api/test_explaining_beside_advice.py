import overlace
from examples.synthetic_training import PATH
from overlace.job import rank_summary


def test_a_large_traces_thread_changes_no_result(monkeypatch):
    in_turn = overlace.analyze(PATH, by="operator")
    monkeypatch.setattr(rank_summary, "_LEAST_CALLS_FOR_A_THREAD", 0)

    assert overlace.analyze(PATH, by="operator").to_dict() == in_turn.to_dict()
