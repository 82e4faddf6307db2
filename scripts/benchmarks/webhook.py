"""What the webhook saves, and how fast one serve is for a whole organization."""

import json
from collections.abc import Iterator

from benchmarks.common import Figure, run_in_the_test_rig


def webhook() -> Iterator[Figure]:
    found = json.loads(run_in_the_test_rig("timed_webhook"))
    for key, among, most_s in (
        ("", "200 repositories and 1,000 busy runs", 5),
        ("quiet_", "100 quiet repositories with no webhook", 60),
    ):
        waits_s, (points, hourly) = found[f"{key}waits_s"], found[f"{key}limits"]
        name = f"seconds from queued to launch among {among}, worst"
        yield Figure(name, max(waits_s), most_s, detail=f"of {waits_s}")
        yield Figure("  GitHub's points in the busiest minute", points, 900)
        yield Figure("  requests an hour that count", hourly, 5000)
    yield Figure("seconds from a re-run to the dispatcher's start", found["rerun_s"], 2)
    yield Figure("hosted minutes for a build and a GPU job of 30 each", found["hosted_minutes"], 8)
