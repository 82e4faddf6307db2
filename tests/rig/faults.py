"""Replies that are not the service's own, and replies that never end."""

import time
from concurrent.futures import wait

from provisioner.runtime import threads
from provisioner.sandbox.service import Answer, reply, trickle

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
        monkeypatch.setattr(threads, "_finishes", self._finishes)

    def __call__(self, call, proceed):
        answer = trickle(call, proceed)
        if answer.body:
            self._began_at.append(time.monotonic())
        return answer

    def _finishes(self, future, limit_s):
        since = time.monotonic()
        while not wait([future], timeout=0.02).done:
            now = time.monotonic()
            if now > since + limit_s or any(since < at < now - 0.1 for at in self._began_at):
                return False
        return True
