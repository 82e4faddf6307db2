"""How long a contributor waits for scripts/test --quick."""

import subprocess
import time
from collections.abc import Iterator

from benchmarks.common import Figure


def quick_tests() -> Iterator[Figure]:
    command = ["scripts/test", "--quick"]
    # The first run installs the packages and fills the caches.
    subprocess.run(command, capture_output=True, check=True)
    began = time.monotonic()
    subprocess.run(command, capture_output=True, check=True)
    yield Figure("seconds for the quick tests", time.monotonic() - began, 90)
