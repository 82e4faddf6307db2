"""A log with a line at its foot that says what is being waited for, and for how long."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from provisioner.runtime.log import Log


class TerminalLog(Log):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=Console(file=stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("Starting", total=None)

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        # A terminal that has gone away must not change the command's result.
        with suppress(OSError):
            self._progress.start()
        try:
            yield
        finally:
            with suppress(OSError):
                self._progress.stop()

    def waiting(self, text: str) -> None:
        self._progress.update(self._task, description=text)

    def _emit(self, line: str) -> None:
        self._progress.console.out(line, highlight=False)
