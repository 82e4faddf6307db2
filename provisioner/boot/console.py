"""Reads how far a boot got from the markers that the scripts print on the console."""

import re
from dataclasses import dataclass
from itertools import pairwise

_STEP = re.compile(r"provisioner: (?:step|awaiting) ([a-z-]+)")
_TIMED = re.compile(r"provisioner: (step|finished) ([a-z-]+) at ([0-9]+\.[0-9]+)")
_GPU = re.compile(r"provisioner: gpu: wanted .*?, found ([^;\r\n]*)(?:; driver (\S+))?")
_FAILED = re.compile(r"provisioner: FAILED ([a-z-]+): (.*)")
_WARNING = re.compile(r"provisioner: warning: ([^\r\n]*)")
_GPU_REPORT = re.compile(r"^provisioner: gpu report: (.*)", re.MULTILINE)
_ENDED = re.compile(r"provisioner: ended: (.*)")
# The journal repeats each line that the script prints, with this in front.
_RELAYED = re.compile(r"^(\[[ 0-9.]+\] )?((cloud-init|bash|sh)\[[0-9]+\]|.*startup-script): ")
_EXCERPT_LINES = 30
# Docker is also waited for alone, before a pre-runner script.
_SIDE_BY_SIDE = ("docker", "gpu", "cache", "download")
# The scripts print exactly these reasons, so they are part of the markers' format.
DEADLINE_REASON = "max-lifetime is over"
_SPOT_NOTICE_REASON = "the provider is taking this spot machine back"
_NO_ROUTE_REASON = "the runner could not be downloaded; the machine needs a route to GitHub"
_TOO_SLOW_REASON = "still not done after boot-timeout"


@dataclass(frozen=True)
class Console:
    text: str

    @property
    def failure(self) -> str | None:
        step = self.failed_step
        return f"its boot failed at step '{step}': {self._failure_reason}" if step else None

    @property
    def failed_step(self) -> str | None:
        match = _FAILED.search(self.text)
        return match[1] if match else None

    @property
    def failed_the_gate(self) -> bool:
        return self.failed_step == "gpu"

    @property
    def has_no_route(self) -> bool:
        """Returns whether the runner's download failed without any answer."""
        return self._failure_reason == _NO_ROUTE_REASON

    @property
    def was_too_slow(self) -> bool:
        return self._failure_reason == _TOO_SLOW_REASON

    @property
    def _failure_reason(self) -> str | None:
        match = _FAILED.search(self.text)
        return match[2].strip() if match else None

    @property
    def ending(self) -> str | None:
        ended = _ENDED.search(self.text)
        return ended[1].strip() if ended else None

    @property
    def hit_deadline(self) -> bool:
        return self.ending == DEADLINE_REASON

    @property
    def had_spot_notice(self) -> bool:
        return self.ending == _SPOT_NOTICE_REASON

    @property
    def last_step(self) -> str | None:
        return next(reversed(_STEP.findall(self.text)), None)

    @property
    def progress(self) -> str:
        if self.ending:
            return f"its boot script ended: {self.ending}"
        if self.last_step:
            return f"its last boot step was '{self.last_step}'"
        return "its console shows no boot step, so the image may not run user data"

    @property
    def step_seconds(self) -> dict[str, float]:
        """Returns how long each step took that is over.

        A step ends when the next begins, unless it runs beside others and marks its own end.
        """
        # The console can hold each marker twice.
        found = dict.fromkeys(_TIMED.findall(self.text))
        begins = [(name, float(at)) for word, name, at in found if word == "step"]
        begins.sort(key=lambda begin: begin[1])
        finished_at = {name: float(at) for word, name, at in found if word == "finished"}
        seconds: dict[str, float] = {}
        for (name, began_at), (following, following_at) in pairwise(begins):
            is_side_by_side = name in _SIDE_BY_SIDE and following != "pre-runner-script"
            if not is_side_by_side:
                seconds[name] = seconds.get(name, 0) + following_at - began_at
            elif name in finished_at:
                seconds[name] = seconds.get(name, 0) + finished_at[name] - began_at
        return {name: round(took_s, 1) for name, took_s in seconds.items()}

    @property
    def gpus(self) -> str | None:
        """Returns what the gate found, if it passed."""
        passed = _GPU.search(self.text)
        return passed[1] if passed else None

    @property
    def driver(self) -> str | None:
        passed = _GPU.search(self.text)
        return passed[2] if passed else None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(_WARNING.findall(self.text)))

    @property
    def gpu_report(self) -> list[str]:
        """Returns the two lines of the chart and the finding, which follow a command's output."""
        return _GPU_REPORT.findall(self.text[-2000:])[-3:]

    @property
    def excerpt(self) -> str:
        """Returns the lines up to the failure, or else the last ones."""
        failed = _FAILED.search(self.text)
        return _quoted(_distinct(self.text[: failed.end() if failed else None])[-_EXCERPT_LINES:])

    def since(self, earlier: "Console | None") -> str:
        shown = set(_distinct(earlier.text if earlier else ""))
        return _quoted([line for line in _distinct(self.text) if line not in shown])


def _distinct(text: str) -> list[str]:
    """Returns the lines, and keeps only the last copy of each that repeats."""
    lines = dict.fromkeys(_RELAYED.sub("", line).rstrip() for line in reversed(text.splitlines()))
    return [line for line in reversed(lines) if line]


def _quoted(lines: list[str]) -> str:
    return "\n".join(f"  | {line}" for line in lines)
