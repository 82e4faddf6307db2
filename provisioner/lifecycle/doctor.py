"""Doctor finds out, without spending, whether a start and a stop would work."""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from provisioner.backends import kind_of
from provisioner.errors import Denied, ProvisionerError
from provisioner.front_end import FrontEnd
from provisioner.github.client import GitHub
from provisioner.github.downloads import find_downloads
from provisioner.github.groups import check_group
from provisioner.github.organization import find_repositories
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.search import places_in, survey_places
from provisioner.lifecycle.supply.caches import refuse_without_the_means
from provisioner.lifecycle.supply.mailboxes import has_a_mailbox
from provisioner.lifecycle.supply.user_data import validate
from provisioner.lifecycle.webhook_check import check_webhook
from provisioner.model import Area, Check, CheckStatus, Payload, Place, Request, Source
from provisioner.runtime.threads import gather


def run_checks(context: Context, area: Area, requests: Sequence[Request]) -> list[Check]:
    validate(context, requests)
    # At a terminal there is no role, and the entries are checked for the workflows' sake.
    if context.settings.front_end is FrontEnd.ACTION:
        refuse_without_the_means(context, requests)
    context.log.waiting("Checking")
    only_own = all(kind_of(place).runs_commands for place in area.places)
    return context.interrupt.run(
        "Doctor",
        lambda: [
            *_check_github(context, only_own),
            *_check_places(context, area, requests),
            *_check_store(context),
        ],
    )


def _check_store(context: Context) -> list[Check]:
    if not context.settings.store:
        return []
    return [*context.store().check(context.github.default_branch()), *check_webhook(context)]


def _check_github(context: Context, optional: bool) -> list[Check]:
    github, settings = context.github, context.settings
    if settings.token is None:
        fix = f"Set {settings.front_end.name_of('github-token')}."
        if optional:
            return [
                Check("GitHub token", CheckStatus.NOT_CHECKED, "there is none; run needs none", fix)
            ]
        return [Check("GitHub token", CheckStatus.FAILED, "there is none", fix)]

    def token() -> Check:
        # Getting this token needs the same permission as registering a runner, and it expires
        # unused.
        github.registration_token(FEW_TRIES)
        if notice := github.expiry_notice:
            return Check("", CheckStatus.WARNING, "it expires within two weeks", notice)
        return Check("", CheckStatus.OK, f"may manage the runners of {github.registration_url}")

    def runs() -> Check:
        try:
            github.runs.check_readable(FEW_TRIES)
        except Denied as error:
            return Check(
                "",
                CheckStatus.WARNING,
                "stop will spare every busy runner, and reap go by expiry",
                str(error),
            )
        return Check("", CheckStatus.OK, "stop and reap can tell which machines are needed")

    def group() -> Check:
        doubts: list[str] = []
        name = check_group(github, doubts.append)
        if doubts:
            return Check("", CheckStatus.NOT_CHECKED, " ".join(doubts))
        return Check("", CheckStatus.OK, f"{name!r} admits {settings.repository}")

    def repositories() -> Check:
        assert settings.repositories is not None
        found = find_repositories(github, settings.repositories, FEW_TRIES)
        names = [each.name for each in found.repositories if not each.is_archived]
        problems = [*found.problems, *filter(None, gather(partial(_why_unserved, github), names))]
        if problems:
            detail = f"{len(problems)} cannot be served. {problems[0].cause}"
            return Check("", CheckStatus.FAILED, detail, problems[0].remedy)
        return Check("", CheckStatus.OK, f"the runners and the runs of {len(names)} can be read")

    def downloads() -> Check:
        if found := find_downloads(github):
            return Check("", CheckStatus.OK, f"has a checksum for {' and '.join(found)}")
        fix = "Put the runner in the image, in /opt/actions-runner."
        return Check("", CheckStatus.WARNING, "GitHub lists none with a checksum", fix)

    checks = [_attempt("GitHub token", token)]
    if checks[0].status is not CheckStatus.FAILED:
        checks.append(_attempt("reading runs", runs))
        if settings.organization:
            checks.append(_attempt("runner group", group))
        if settings.repositories:
            checks.append(_attempt("repositories", repositories))
        checks.append(_attempt("runner download", downloads))
    return checks


def _why_unserved(github: GitHub, repository: str) -> ProvisionerError | None:
    try:
        github.of(repository).all_runners(FEW_TRIES)
        github.of(repository).runs.check_readable(FEW_TRIES)
    except ProvisionerError as error:
        return error
    return None


def _attempt(name: str, question: Callable[[], Check]) -> Check:
    try:
        return replace(question(), name=name)
    except ProvisionerError as error:
        return Check.failed(name, error)


def _machines_for(context: Context, source: Source, runners: int) -> int:
    if has_a_mailbox(source):
        with suppress(ProvisionerError):  # The back end's own checks say what is wrong.
            offers = context.backend(source.place).offers(source)
            return math.ceil(runners / min((offer.room_for_jobs for offer in offers), default=1))
    return runners


def _check_places(context: Context, area: Area, requests: Sequence[Request]) -> list[Check]:
    settings = context.settings
    wanted: Counter[Source] = Counter()
    for request in requests:
        wanted.update({s: _machines_for(context, s, request.count) for s in request.sources})
    # A policy may demand the lease's tags, so the trial launch carries them.
    label = requests[0].label if requests else "doctor"
    lease = context.new_lease(label=label, runner=settings.run.new_runner_name(), lasts_s=0)
    sample = Payload(lease=lease, script="#!/bin/sh\npoweroff\n", token=uuid.uuid4().hex)

    def check(place: Place) -> list[Check]:
        here = {source: count for source, count in wanted.items() if source.place == place}
        return context.backend(place).check(place, here if requests else None, sample)

    places, problems = places_in(context, area)
    checks = [
        Check("regions", CheckStatus.FAILED, message, "Name the regions instead.")
        for message in problems
    ]
    if area.everywhere:
        closed = survey_places(context, area, places).closed
        places = [place for place in places if place not in closed]
    checks += [line for lines in gather(check, places) for line in lines]
    holding = {(s.place, s.identity_key): s for s in wanted if s.limits.hold_s}
    for source in holding.values():
        from_here = settings.front_end is not FrontEnd.ACTION
        checks += context.backend(source.place).check_shell(source, from_here=from_here)
    if not requests:
        fix = f"Give doctor the same {settings.front_end.name_of('runs-on-list')} as start."
        checks.append(
            Check("image, subnets, types, launch", CheckStatus.NOT_CHECKED, "no entry", fix)
        )
    return checks
