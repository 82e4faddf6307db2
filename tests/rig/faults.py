"""The faults that the state machine and the crash sweep draw from."""

import json
import time
from concurrent.futures import wait
from dataclasses import dataclass

from provisioner.github import runner_program
from provisioner.runtime import threads
from provisioner.sandbox import ec2, gce, github
from provisioner.sandbox.service import Answer, lose_reply, lose_request, reply, trickle

_PAGE = b"<html><head><title>Notice</title></head><body><p>Please sign in.</p></body></html>"
_HTML = {"Content-Type": "text/html"}
WRONG_SHAPES = {
    "a page": reply(Answer(200, _PAGE, _HTML)),
    "a forbidding page": reply(Answer(403, _PAGE, _HTML)),
    "a missing page": reply(Answer(404, _PAGE, _HTML)),
    "a message": reply(Answer.json(200, {"message": "Back soon."})),
    "a list": reply(Answer.json(200, [1])),
    "a list as an error": reply(Answer.json(400, [1])),
    "nothing": reply(Answer(200)),
}


class Trickle:
    """An effect that sends the true reply at one byte a second.

    A call's time limit is in real seconds. So that no test waits for it, the limit of each call
    that is under way runs out a moment after the trickle has begun. A call without a limit hangs.
    """

    def __init__(self, monkeypatch):
        self._began_at = []
        spawn = threads.spawn

        def spawn_with_its_time(call):
            now, future = time.monotonic(), spawn(call)
            future.since = now
            return future

        monkeypatch.setattr(threads, "spawn", spawn_with_its_time)
        monkeypatch.setattr(threads, "_finishes", self._finishes)
        monkeypatch.setattr(runner_program, "_TIMEOUT_S", 3)

    def __call__(self, call, proceed):
        answer = trickle(call, proceed)
        if answer.body:
            self._began_at.append(time.monotonic())
        return answer

    def _finishes(self, future, limit_s):
        since = future.since
        while not wait([future], timeout=0.02).done:
            now = time.monotonic()
            if now > since + limit_s or any(since < at < now - 0.1 for at in self._began_at):
                return False
        return True


CALLS = {
    "start": {
        "ec2": ["RunInstances", "DescribeInstances", "TerminateInstances"],
        "gce": ["insert", "wait", "list", "delete"],
        "kubernetes": ["reserve", "list", "allocation", "relabel", "hand_over", "end"],
        "github": [
            "mint",
            "registration_token",
            "program_register",
            "get_runner",
            "list_runners",
            "jobs",
        ],
    },
    "stop": {
        "ec2": ["DescribeInstances", "TerminateInstances", "DescribeRegions"],
        "gce": ["list", "delete"],
        "kubernetes": ["list", "end"],
        "github": ["list_runners", "jobs", "runs", "delete_runner"],
    },
    "reap": {
        "ec2": ["DescribeInstances", "TerminateInstances"],
        "gce": ["list", "delete"],
        "kubernetes": ["list", "end"],
        "github": ["run", "runs", "jobs", "list_runners", "delete_runner"],
    },
}
PASSING = ("lost reply", "lost request", "error", "throttled", "wrong shape")
WRONG_VIEWS = ("wrong status", "wrong busy")
_ERRORS = {
    "ec2": ec2.refuse("InternalError", status=500),
    "gce": gce.refuse(503, "backendError"),
    "kubernetes": reply(Answer(500)),
    "github": github.refuse(502, "Bad Gateway"),
}
_THROTTLES = {
    "ec2": ec2.refuse("RequestLimitExceeded", status=503),
    "gce": gce.refuse(403, "rateLimitExceeded"),
    "kubernetes": reply(Answer(429)),
    "github": github.refuse(429, "Slow down", {"Retry-After": "5"}),
}
_EXPIRIES = {
    "ec2": ec2.refuse("RequestExpired"),
    "gce": gce.refuse(401, "authError"),
    "kubernetes": reply(Answer(401)),
    "github": github.refuse(401, "Bad credentials"),
}
# A cloud's listing lags by seconds, whereas GitHub can repeat a much older answer.
_OLDEST_S = {"ec2": 5, "gce": 5, "github": float("inf")}


@dataclass(frozen=True)
class Fault:
    service: str
    operation: str
    kind: str
    times: int = 1
    shape: str = "a page"

    def inject(self, sandbox, trickling):
        service = getattr(sandbox, self.service)
        if self.kind == "expired":
            service.fault("*", _EXPIRIES[self.service], times=None, when=self._expiry(sandbox))
        elif self.kind in WRONG_VIEWS:
            for operation in ("get_runner", "list_runners"):
                service.fault(operation, self._misreport, times=self.times)
        elif self.kind == "trickle":  # Each takes real time, so there are few.
            service.fault(self.operation, trickling, times=min(self.times, 2))
        else:
            effect = {
                "lost reply": lose_reply,
                "lost request": lose_request,
                "error": _ERRORS[self.service],
                "throttled": _THROTTLES[self.service],
                "wrong shape": WRONG_SHAPES[self.shape],
                "stale": lambda call, proceed: self._earlier_answer(service, call) or proceed(),
            }[self.kind]
            service.fault(self.operation, effect, times=self.times)

    def _expiry(self, sandbox):
        """The credentials expire at the operation's first call. A workflow's own token does not."""
        has_expired = False

        def is_refused(call):
            nonlocal has_expired
            has_expired |= call.operation == self.operation
            is_own = sandbox.github.workflow_token in call.headers.get("authorization", "")
            return has_expired and not is_own and call.operation != "unknown"

        return is_refused

    def _misreport(self, call, proceed):
        call.headers.pop("if-none-match", None)
        answer = proceed()
        data = json.loads(answer.body)
        for runner in data.get("runners", [data] if "busy" in data else []):
            if self.kind == "wrong busy":
                runner["busy"] = not runner["busy"]
            else:
                runner["status"] = "offline" if runner["status"] == "online" else "online"
        return Answer.json(answer.status, data)

    def _earlier_answer(self, service, call):
        def asked(other):
            return other.operation, other.path, other.parameters, ec2.region_of(other)

        if call.method != "GET" and call.operation != "DescribeInstances":
            return None
        since = call.at - _OLDEST_S[self.service]
        earlier = [c for c in service.log if c.at >= since and asked(c) == asked(call)]
        answers = [c.answer for c in earlier if c.answer and not c.faulted]
        return next((answer for answer in reversed(answers) if answer.status == 200), None)


def draw_fault(random, mode, clouds, *, passing=False):
    """Draws a fault of a call that the step makes. A passing one is over after one call."""
    service = random.choice([*clouds, "github"])
    kinds = PASSING if passing else (*PASSING, "stale", "trickle", "expired")
    if service == "github" and not passing:
        kinds += WRONG_VIEWS * 2
    return Fault(
        service,
        random.choice(CALLS[mode][service]),
        random.choice(kinds),
        1 if passing else random.choice([1, 7, 30]),
        random.choice(sorted(WRONG_SHAPES)),
    )


def clear_faults(sandbox):
    for service in filter(None, (getattr(sandbox, name, None) for name in _ERRORS)):
        # The rig's own runners come online through a fault for calls that GitHub does not have.
        service.faults[:] = [fault for fault in service.faults if fault.operation == "unknown"]
