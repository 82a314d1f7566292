"""What the keys in results are called on screens and pages."""

IDLE_CAUSES = {
    "host_late": "the host launches late",
    "blocking_call": "blocking calls",
    "other_stream": "waits for another stream",
    "queued_gap": "gaps between queued work",
    "unexplained": "unexplained stalls",
}
NO_OVERLAP_CAUSES = {
    "host_late": "late launches",
    "synchronisation": "synchronisations",
    "default_stream": "the default stream",
    "pageable_memory": "pageable memory",
    "event_wait": "event waits",
    "copy_engine": "a busy copy engine",
    "no_room": "no room on the SMs",
}
PARTS = {"compute": "kernels", "copy": "copies"}
