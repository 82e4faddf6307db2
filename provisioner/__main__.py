"""Runs the command. A workflow step skips the terminal's libraries, which are slow to load."""

import gc
import os
import sys


def main() -> None:
    # Loading an SDK makes many objects and no garbage, so most collections would be wasted.
    gc.set_threshold(100_000)
    if sys.argv[1:] == ["action"]:
        from provisioner.app.action import run_step

        status = run_step()
        # The log is flushed and the files are closed. Taking the SDK apart would only take time.
        os._exit(status)

    from provisioner.app.cli import main as command

    command(prog_name="provisioner")


if __name__ == "__main__":
    main()
