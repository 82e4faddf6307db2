"""Finds out what a repository has, asks for the rest, and makes the plan. It changes nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from provisioner.app.init import (
    action_ref,
    environment,
    organization,
    role,
    runner_app,
    runners_file,
    webhook,
    workflows,
)
from provisioner.app.init.action_ref import ActionRef
from provisioner.app.init.budget import NO_STORE, Quoted, budget_step
from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.environment import SECRET
from provisioner.app.init.files import Clone
from provisioner.app.init.quota import quota_steps, read_needs
from provisioner.app.init.runner_token import Needs, RunnerToken
from provisioner.app.init.runners_file import GpuChoice
from provisioner.app.init.shell_profile import ShellProfile
from provisioner.app.init.steps import State, Step
from provisioner.app.init.webhook import Webhook
from provisioner.app.init.workflows import Style
from provisioner.app.prepare import Process, connect, is_dry_run
from provisioner.backends.ec2 import free_plan
from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.declaration import REGIONS, default_region
from provisioner.backends.ec2.role_stack import RoleStack
from provisioner.backends.ec2.source import EC2, Ec2Source
from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.github.app import AppToken
from provisioner.github.gh import Gh
from provisioner.github.records import Repository
from provisioner.github.repository import RepositoryCalls
from provisioner.github.set_up import RepositorySettings
from provisioner.github.transport import FEW_TRIES, Transport
from provisioner.inputs.account import read_app, read_budget, read_default_places
from provisioner.inputs.list_file import DEFAULT_LIST
from provisioner.inputs.secrets import hide_secrets
from provisioner.lifecycle.quotes import quote
from provisioner.lifecycle.supply.walk import plan as offers_for
from provisioner.model import Request
from provisioner.model.choosing import is_far_too_large
from provisioner.model.store import StoreAddress
from provisioner.runtime.text.fields import COMMAND_LINE, Fields

T = TypeVar("T")

_DEFAULT_GPU = "L4"


@dataclass(frozen=True, kw_only=True)
class Plan:
    repository: Repository
    account: str
    steps: list[Step]
    token: RunnerToken | None  # There is none where the workflows have an app.
    webhook: Webhook
    first_machine: str  # This says what a job will get, and its price.


class Planner:
    def __init__(self, inputs: Fields, process: Process, dialogue: Dialogue) -> None:
        """Every flag is read here, so that a mistake shows before any question or call."""
        self._process = process
        self._dialogue = dialogue
        self._gpu = _if_given(inputs, "gpu", GpuChoice.read)
        self._style = _if_given(inputs, "style", workflows.read_style)
        self._action = _if_given(inputs, "action", action_ref.read_ref)
        self._region = inputs.text("aws-region", REGIONS.form)
        self._stack_name = inputs.text("stack-name", role.STACK_NAME)
        self._trusted = inputs.texts("trust", role.TRUSTED)
        self._default_places = read_default_places(process.environ, process.bad_settings)
        self._clone = Clone(dialogue)
        self._budget = read_budget(inputs)
        self._wants_a_webhook = inputs.flag("webhook", False) if "webhook" in inputs else None
        self._wants_a_shell = inputs.flag("shell", False)
        self._is_dry_run = is_dry_run(inputs)
        self._organization = inputs.text("organization")
        self._leaves_the_organization = inputs.flag("no-organization", False)
        hide_secrets(inputs, process.environ, process.log)
        self._app = read_app(inputs)
        # These are for the workflows. Init itself acts with the person's login.
        not_its_own = ("monthly-budget", "organization", "github-app-id", "github-app-key")
        context = connect(inputs.without(*not_its_own), process)
        self._settings = settings = context.settings
        # The entries are judged as they will be once the store is made. Nothing calls it.
        self._context = replace(context, settings=replace(settings, store=StoreAddress("planned")))
        if settings.api_url.endswith(("/api/v3", ".ghe.com")):
            raise InputError(
                f"Init's role trusts only github.com, and this is {settings.server_url}.",
                "Follow docs/setup.md, with your server's own OIDC issuer.",
            )
        process.log.hide(process.environ.get(SECRET))
        process.log.hide(process.environ.get(webhook.VARIABLE))
        self._gh = Gh(settings.server_url)
        self._transport = Transport(settings.api_url, process.clock, process.log)
        self._aws = Ec2Api(settings.logins[EC2], process.clock, process.log)

    def plan(self) -> Plan:
        dialogue, login = self._dialogue, self._login()
        github = self._finding(
            "GitHub", lambda: RepositorySettings(self._transport, login, self._settings.repository)
        )
        repository = github.repository
        if not repository.is_admin:
            dialogue.log.warn(
                f"Only an admin of {repository.name} can add runners, and this login is none. "
                "If you mean your fork, give --repository."
            )
        present = self._clone.read(DEFAULT_LIST)
        entries = self._entries_in(present) if present is not None else []
        region = self._choose_region(entries)
        name = self._stack_name or role.default_stack_name(repository.name)
        stack = RoleStack(self._aws, self._process.clock, region, name)
        its_role = self._finding("AWS", lambda: role.Role(stack, github))
        why_none = self._finding(
            "GitHub", lambda: environment.why_none(github, [*self._trusted, *its_role.trusted])
        )
        own = f"ref:refs/heads/{repository.default_branch}" if why_none else environment.CONTEXT
        subjects = self._finding("GitHub", lambda: role.subjects_of(github, self._trusted, own))

        whole = organization.choose(
            self._organization,
            its_role.organization,
            repository,
            is_undone=self._leaves_the_organization,
        )
        action, style = self._choose_action(login), self._choose_style(whole)
        hook = Webhook(its_role, stack, github, self._settings.server_url, whole)
        parameters = hook.choose(self._wants_a_webhook, style, dialogue)
        runners, entries = self._choose_entries(present, entries, style, action, region)
        quoted = self._finding("AWS", lambda: self._read_offers(entries))
        offers = [(entry, [each.offer for each in quotes]) for entry, quotes in quoted]
        needs = self._finding("AWS", lambda: read_needs(self._aws, offers))
        profile = ShellProfile(its_role, entries, is_asked_for=self._wants_a_shell)
        parameters |= profile.parameters
        rights = Needs.of_the_workflows(style, whole)
        has_app = bool(self._app or github.variable(workflows.APP_VARIABLE))
        token = RunnerToken(github, self._gh, self._settings.server_url, rights, why_none)
        steps = [
            *self._finding("AWS", self._plan_steps),
            *([] if why_none else environment.environment_steps(github, self._trusted)),
            *hook.steps_before_the_stack(),
            *its_role.steps(subjects, _instance_profiles(entries), parameters, whole, dialogue),
            *profile.steps(),
            *hook.steps(
                self._process.environ.get(webhook.VARIABLE, ""),
                will_have_a_token=dialogue.can_ask or self._is_dry_run,
            ),
            budget_step(github, self._budget, quoted, style, dialogue)
            if its_role.has_a_store
            else NO_STORE,
            *(
                self._app_steps(github, rights, None if why_none else environment.NAME)
                if has_app
                else [token.plan(self._process.environ.get(SECRET, ""), can_ask=dialogue.can_ask)]
            ),
            runners,
            *workflows.workflow_steps(
                self._clone,
                style,
                action,
                repository.default_branch,
                entries[0].label,
                has_environment=not why_none,
                is_private=repository.is_private,
                has_webhook=hook.is_wanted,
                has_app=has_app,
                is_for_all=bool(whole),
            ),
            *(organization.steps_left(repository, has_webhook=hook.is_wanted) if whole else []),
            *quota_steps(self._aws, needs, dialogue),
        ]
        return Plan(
            repository=repository,
            account=its_role.identity.account,
            steps=steps,
            token=None if has_app else token,
            webhook=hook,
            first_machine=_first_machine(quoted),
        )

    def _finding(self, where: str, find: Callable[[], T]) -> T:
        self._process.log.waiting(f"Asking {where}")
        with self._process.log.showing_progress():
            return find()

    def _plan_steps(self) -> list[Step]:
        # Most accounts are older than the plans, and have none.
        with suppress(ProvisionerError):
            if free_plan.is_on_it(self._aws):
                return [
                    Step(
                        State.BY_HAND, f"{free_plan.REMEDY}\nUntil then, no GPU machine can start."
                    )
                ]
        return []

    def _app_steps(self, github: RepositorySettings, needs: Needs, where: str | None) -> list[Step]:
        if app := self._app:
            name, process = github.repository.name, self._process
            token = AppToken(app, name, self._transport, process.clock, process.log)
            runner_app.refuse_if_lacking(app, token, needs)
        return runner_app.app_steps(app, github, self._gh, where)

    def _login(self) -> str:
        token = self._settings.token
        if not token:
            raise InputError(
                "Init needs your GitHub login, and found none.",
                "Run 'gh auth login', or set GH_TOKEN to a token with the permissions Actions "
                "(read), Administration, Environments and Variables (write).",
            )
        self._process.log.hide(token)
        return token

    def _entries_in(self, text: str) -> list[Request]:
        return runners_file.entries_in(text, self._default_places, self._process.log.warn)

    def _choose_region(self, entries: list[Request]) -> str:
        places = [source.place for entry in entries for source in entry.sources]
        written = next((place.name for place in places if place.backend == EC2), None)
        if written and self._region not in (None, written) and not self._gpu:
            self._process.log.warn(
                f"{DEFAULT_LIST} names {written} and is kept, so --region only places the stack."
            )
        if known := self._region or written:
            return known
        if EC2 in self._default_places:
            return self._default_places[EC2]

        def read(typed: str) -> str:
            return (
                Fields(COMMAND_LINE, {"aws-region": typed.lower()}).text("aws-region", REGIONS.form)
                or ""
            )

        return self._dialogue.ask("Which AWS region", default_region(self._default_places), read)

    def _choose_action(self, login: str) -> ActionRef:
        action = (
            self._action
            or action_ref.installed_ref()
            or workflows.present_ref(self._clone)
            or self._dialogue.ask(
                "Provisioner's repository and commit, as OWNER/REPO@SHA", "", action_ref.read_ref
            )
        )
        files = RepositoryCalls(replace(self._settings, token=login), self._transport)
        try:
            files.read_file(action.repository, "action.yml", action.commit, FEW_TRIES)
        except Denied:
            self._process.log.warn(
                f"GitHub shows no action at {action}, so the workflows would fail. Push that "
                "commit, or give --action."
            )
        return action

    def _choose_style(self, whole: str) -> Style:
        if whole and self._style is Style.START_STOP:
            raise InputError(f"All of {whole} is served by a dispatcher.", "Leave --style out.")
        if whole:
            return Style.DISPATCHER
        if known := self._style or workflows.present_style(self._clone):
            return known
        if self._dialogue.can_ask:
            self._process.log.info(workflows.STYLES_TEXT)
        return self._dialogue.ask("Which", Style.START_STOP.value, workflows.read_style)

    def _choose_entries(
        self,
        present: str | None,
        entries: list[Request],
        style: Style,
        action: ActionRef,
        region: str,
    ) -> tuple[Step, list[Request]]:
        """Returns the step for the runners file, and the entries that it will then have."""
        # A start job that is there already may be meant for several entries.
        is_settled = bool(entries) and style is Style.START_STOP is workflows.present_style(
            self._clone
        )
        objection = None if is_settled else runners_file.why_unsuitable(entries, style)
        asked_for = [entry for entry in entries if not self._gpu or self._gpu.is_in(entry)]
        # The file may have that GPU on another back end. Its entry is then the first job's.
        is_elsewhere = all(s.place.backend != EC2 for entry in asked_for for s in entry.sources)
        if asked_for and not objection and (is_elsewhere or not self._gpu):
            return Step(State.IN_PLACE, f"{DEFAULT_LIST}."), list(
                dict.fromkeys(asked_for + entries)
            )
        unsuitable = f"{DEFAULT_LIST} does not suit --style {style.value}: {objection}."
        if objection and present is not None and self._dialogue.can_ask:
            self._process.log.info(f"{unsuitable} Init offers a new one.")
        if self._gpu is None and self._dialogue.can_ask:
            self._process.log.info(runners_file.GPUS_TEXT)
        gpu = self._gpu or self._dialogue.ask("Which GPU", _DEFAULT_GPU, GpuChoice.read)
        text = runners_file.new_text(style, action, gpu, region)
        if types := self._finding("AWS", lambda: self._types_to_write(text)):
            text = runners_file.new_text(style, action, gpu, region, types)
        step = self._clone.step_for(DEFAULT_LIST, text)
        if step.state is State.TO_DO or text == present:
            return step, self._entries_in(text)
        if objection:
            raise InputError(
                unsuitable,
                "Change the file or the style, or run init in a terminal and let it replace the "
                "file.",
            )
        if not asked_for:
            raise InputError(
                f"--gpu is {gpu.yaml}, but {DEFAULT_LIST} is kept, and has no entry for that.",
                f"Add an entry with 'gpu: {gpu.yaml}' to it, or leave --gpu out.",
            )
        return step, list(dict.fromkeys(asked_for + entries))

    def _types_to_write(self, text: str) -> list[str]:
        """Returns the types of a new file's entry, if start would refuse one of them unnamed."""
        [entry] = self._entries_in(text)
        sources = tuple(replace(source, is_only_priced=True) for source in entry.sources)
        with self._process.log.muted():
            [(_, offers)] = offers_for(self._context, [replace(entry, sources=sources)])
        kinds, gpu = list(dict.fromkeys(o.hardware for o in offers if o.hardware)), sources[0].gpu
        assert gpu is not None
        is_needed = any(is_far_too_large(kind, gpu.choice_in(kind) or gpu) for kind in kinds)
        return [kind.name for kind in kinds] if is_needed else []

    def _read_offers(self, entries: list[Request]) -> Quoted:
        """This also finds out, before anything is changed, if the region lacks the GPU."""
        on_ec2 = [
            replace(entry, sources=sources)
            for entry in entries
            if (sources := tuple(s for s in entry.sources if s.place.backend == EC2))
        ]
        return [
            (entry, quote(self._context, offers).quotes)
            for entry, offers in offers_for(self._context, on_ec2)
        ]


def _first_machine(quoted: Quoted) -> str:
    first = next((item for _, quotes in quoted for item in quotes), None)
    if first and (kind := first.offer.hardware) and kind.gpus > 1:
        return f"{first}. It has {kind.gpus_text}"
    return str(first) if first else ""


def _instance_profiles(entries: list[Request]) -> list[str]:
    sources = [s for entry in entries for s in entry.sources if isinstance(s, Ec2Source)]
    return list(dict.fromkeys(s.instance_profile for s in sources if s.instance_profile))


def _if_given(inputs: Fields, key: str, read: Callable[[str], T]) -> T | None:
    text = inputs.text(key)
    return None if text is None else read(text)
