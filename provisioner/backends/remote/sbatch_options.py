"""Reads 'slurm-options' as sbatch would, to refuse what we cannot allow and see what was chosen."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from provisioner.backends.key import ManyValues
from provisioner.runtime.text.fields import Fields, Form, as_list

_WORDS = Form(r"[\s\S]*", "options of sbatch, such as --mem=64G --exclusive")
# Users may not give these options, because the lease, the log or the deadline depends on each.
_OURS = {
    "job-name": "J",
    "output": "o",
    "error": "e",
    "chdir": "D",
    "time": "t",
    "partition": "p",
    "array": "a",
    "wait": "W",
    "clusters": "M",
    "help": "h",
    "version": "V",
    **dict.fromkeys(("comment", "export", "requeue", "wrap", "test-only", "usage"), ""),
}
_OF_CPUS = {
    "cpus-per-task": "c",
    "ntasks": "n",
    **dict.fromkeys(("cpus-per-gpu", "mincpus", "exclusive"), ""),
    **dict.fromkeys((f"ntasks-per-{unit}" for unit in ("node", "gpu", "core", "socket")), ""),
}
_OF_MEMORY = dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "")
# These letters take no value, so another option can follow in the same word.
_SWITCHES = "hHOQsvVW"
_TAKES_A_VALUE = re.compile(
    rf"-[{_SWITCHES}]*[^\W{_SWITCHES}k]|--(?!exclusive|contiguous|overcommit|oversubscribe)[\w-]+"
)


class _Options(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        given, wanted = fields.values.get(self.name), self.form.described
        try:
            texts = [
                Fields(fields.where, {self.name: item}).verbatim(self.name)
                for item in as_list(given)
            ]
            words = tuple(word for text in texts for word in shlex.split(text))
        except ValueError:
            raise fields.wrong(self.name, given, f"{wanted}, with every quote closed") from None
        for before, word in zip(["", *words], words, strict=False):
            # sbatch would take any other word for the script to run, and a colon for a second job.
            if word in ("--", ":") or not (
                word.startswith("-") or _TAKES_A_VALUE.fullmatch(before)
            ):
                raise fields.wrong(self.name, given, wanted)
        for name in _among(words, _OURS):
            raise fields.error(
                self.name,
                f"has {name}, which provisioner sets or cannot allow",
                "Remove it; the time limit is 'max-lifetime', and the partition 'slurm-partition'",
            )
        for key, options in (("min-cpus", _OF_CPUS), ("min-memory", _OF_MEMORY)):
            for name in _among(words, options) if key in fields else ():
                if not "--exclusive".startswith(name):
                    raise fields.error(
                        self.name, f"has {name}, and '{key}' is set too", "Remove one"
                    )
        return words


OPTIONS = _Options("slurm-options", "More options for sbatch.", "--exclusive", _WORDS)


def chooses_cpus(words: Sequence[str]) -> bool:
    return any(_among(words, _OF_CPUS))


def chooses_gpus(words: Sequence[str]) -> bool:
    return any(re.match(r"--gpus|-G|(--gres=)?([\w:]+,)*gpu\b(:|$)", word) for word in words)


def chooses_memory(words: Sequence[str]) -> bool:
    return any(_among(words, _OF_MEMORY))


def excluding(words: Sequence[str], nodes: Sequence[str]) -> list[str]:
    """Adds nodes to those that the words exclude. sbatch would keep only the last such option."""
    own = re.findall(r"(?:^|\0)(?:--exclude?[=\0]|-x\0?)([^\0]+)", "\0".join(words))[-1:]
    # With a slash, the value names a file of nodes, to which nothing can be added.
    if not nodes or "/" in "".join(own):
        return list(words)
    return [*words, f"--exclude={','.join([*own, *nodes])}"]


def _among(words: Sequence[str], options: Mapping[str, str]) -> Iterator[str]:
    """Yields each of these options that the words give, as the user wrote it."""
    for word in words:
        name = word.partition("=")[0]
        if word.startswith("--"):
            # sbatch accepts any beginning of a long option's name.
            if any(f"--{long}".startswith(name) for long in options):
                yield name
        elif letters := re.match(rf"-([{_SWITCHES}]*.?)", word):
            yield from (f"-{letter}" for letter in letters[1] if letter in options.values())
