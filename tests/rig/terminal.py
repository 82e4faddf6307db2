"""Runs the command in a real terminal, and answers its questions."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

from tests.rig.needs import ROOT

COMMAND = (sys.executable, "-m", "provisioner")


def in_terminal(env, *arguments, on_prompt=None, answers=(), command=COMMAND, cwd=ROOT):
    """Returns the exit status and all that was shown.

    Each answer is a pair: the text to wait for, and the bytes to type or a function that gives
    them. A question that no answer expects would wait for ever, so the test's time limit ends it.
    """
    answers = [*answers, *([("[y/N]", on_prompt)] if on_prompt else [])]
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | env | {"TERM": "xterm"}
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        # A hidden question opens the controlling terminal, so this one must be that.
        ["setsid", "--ctty", "--wait", *command, *arguments],
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        env={name: value for name, value in variables.items() if value is not None}
        | {"TTY_INTERACTIVE": "1"},
        cwd=cwd,
    )
    os.close(terminal)
    shown, answered_up_to = b"", 0
    with suppress(OSError):  # The end of a terminal reads as an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
            if answers and answers[0][0].encode() in shown[answered_up_to:]:
                typed, answered_up_to = answers.pop(0)[1], len(shown)
                os.write(screen, typed() if callable(typed) else typed)
    os.close(screen)
    text = shown.decode().replace("\r\n", "\n")
    assert answers == [], text
    return process.wait(), text
