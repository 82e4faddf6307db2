"""The parts of a boot script that a job can do without, if the user data has no room for them."""

from dataclasses import dataclass, replace

from provisioner.model import Source

# A pre-runner script of up to this many bytes is never refused for an extra's sake.
PROMISED_ROOM = 7 * 1024


@dataclass(frozen=True)
class Extra:
    part: str  # This is its name in the scripts' "# part:" lines.
    loss: str  # This says what happens without it, if that is worth a warning.
    is_asked_for: bool = False


def extras_of(source: Source, *, spot: bool) -> list[Extra]:
    """Returns the extras that this source uses. Those that matter most come first."""
    extras = []
    if source.docker_pull:
        extras.append(Extra("docker-pull", "'docker-pull' is ignored", is_asked_for=True))
    if source.cache:
        extras.append(Extra("cache", "the machine starts with no cache", is_asked_for=True))
    if source.identity_key and source.provider:
        extras.append(Extra("registry", "an image in the cloud's own registry needs a login"))
    # Any script may log in, but one that does not speak of Docker is seldom missed.
    login = Extra("script-login", "a Docker login that the script makes does not reach the job")
    speaks_of_docker = "docker" in source.pre_runner_script.lower()
    if speaks_of_docker:
        extras.append(login)
    disk = Extra("local-disk", "the local disk is not used", bool(source.local_disk))
    if source.uses_local_disk and (source.local_disk or not source.pre_runner_script):
        extras.append(disk)
    if spot:
        loss = "a job that loses its machine fails without the spot notice as its reason"
        extras.append(Extra("spot", loss))
    if source.has_gpu_report:
        extras.append(Extra("gpu-report", "there is no GPU report", bool(source.gpu_report)))
    if source.uses_local_disk and disk not in extras:
        extras.append(disk)
    if source.pre_runner_script and not speaks_of_docker:
        extras.append(replace(login, loss=""))
    return sorted(extras, key=lambda extra: not extra.is_asked_for)


def parts_that_may_give_way(source: Source) -> frozenset[str]:
    is_promised = len(source.pre_runner_script.encode()) <= PROMISED_ROOM
    extras = extras_of(source, spot=True)
    return frozenset(extra.part for extra in extras if is_promised or not extra.is_asked_for)
