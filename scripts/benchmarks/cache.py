"""How fast the cache is, with 2 GB in four large files and 20,000 small ones."""

import json
from collections.abc import Iterator

from benchmarks.common import Figure, run_in_the_test_rig


def cache() -> Iterator[Figure]:
    found = json.loads(run_in_the_test_rig("timed_cache"))
    restore_s, plain_s = found["restore_s"], found["plain_s"]
    detail = (
        f"{restore_s:.1f} s against {plain_s:.1f} s; the first save took {found['save_s']:.1f} s"
    )
    yield Figure("a restore, in plain parallel downloads", restore_s / plain_s, 1.5, detail=detail)
    yield Figure("a save with nothing changed, seconds", found["unchanged_s"], 5)
    yield Figure("a save with nothing changed, MB sent", found["sent_bytes"] / 1e6, 1)
