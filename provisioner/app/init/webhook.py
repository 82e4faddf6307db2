"""The steps that let GitHub wake the dispatcher, or that undo that."""

from functools import partial

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.role import WEBHOOK, Role
from provisioner.app.init.runner_token import Needs, how_to_make_a_token, tidy_token
from provisioner.app.init.steps import State, Step
from provisioner.app.init.workflows import DISPATCHER, Style
from provisioner.backends.ec2.role_stack import RoleStack
from provisioner.errors import InputError, ProvisionerError
from provisioner.github.set_up import RepositorySettings
from provisioner.model import store

VARIABLE = "DISPATCH_TOKEN"
_WHY = """A webhook wakes the dispatcher only when it is needed, even for a re-run, and so saves
most of its hosted minutes. It takes a second token, and two secrets in AWS at $0.80 a month."""
_WITHOUT = "Or run init with --no-webhook."


class Webhook:
    def __init__(
        self,
        role: Role,
        stack: RoleStack,
        github: RepositorySettings,
        server_url: str,
        organization: str,
    ) -> None:
        self._role = role
        self._stack = stack
        self._github = github
        self._server_url = server_url
        self._url = self._output("WebhookUrl")
        self._token, self._needs_a_token = "", False
        self._organization = organization
        self._hooks = github.hooks_of(organization)
        # Nothing else can wake a dispatcher for another repository's job.
        self.is_wanted = bool(self._url or (organization and not role.organization))

    def choose(self, given: bool | None, style: Style, dialogue: Dialogue) -> dict[str, str]:
        """Returns the stack's parameters that must change."""
        if given and style is not Style.DISPATCHER:
            raise InputError("--webhook wakes a dispatcher.", "Give --style dispatcher too.")
        if given is not None:
            self.is_wanted = given
        elif style is Style.DISPATCHER and not self.is_wanted and dialogue.can_ask:
            dialogue.log.info(_WHY)
            self.is_wanted = dialogue.agrees("Add the webhook?", default=True)
        if not self.is_wanted:
            return {WEBHOOK: ""} if self._url else {}
        wanted = {
            WEBHOOK: DISPATCHER.rpartition("/")[2],
            "WebhookRepository": self._github.repository.name,
            "WebhookBranch": self._github.repository.default_branch,
        }
        present = self._role.made.parameters if self._role.made else {}
        return {} if wanted.items() <= present.items() else wanted

    def steps_before_the_stack(self) -> list[Step]:
        """The hook goes first, since only the stack says which one is ours."""
        before = self._role.organization
        if not self._url or (self.is_wanted and before == self._organization):
            return []
        text = f"Delete the webhook of {before or self._github.repository.name}."
        return [Step(State.TO_DO, text, partial(self._delete_the_hook, before))]

    def steps(self, given_token: str, *, will_have_a_token: bool) -> list[Step]:
        if not self.is_wanted:
            return []
        if self._role.is_kept:
            raise InputError("The webhook needs init's stack, and your own role is kept.", _WITHOUT)
        stored = self._url and self._stack.read_secret(self._output("WebhookTokenArn"))
        self._token = given_token and self._checked(given_token, f"The token in {VARIABLE}")
        self._needs_a_token = not (stored or self._token)
        if self._needs_a_token and not will_have_a_token:
            raise InputError(
                f"The webhook needs a token of its own in {VARIABLE}. {self._how_to_make_one()}\n",
                _WITHOUT,
            )
        token = Step(
            State.TO_DO, "Store the webhook's token in Secrets Manager.", self._store_the_token
        )
        hook = Step(
            State.TO_DO,
            f"Add a webhook to {self._organization or self._github.repository.name}, "
            "which tells the stack's function of jobs.",
            self._add_the_hook,
        )
        has_hook = any(each.url == self._url for each in self._hooks.for_jobs())
        return [
            Step(State.IN_PLACE, "The webhook's token.")
            if stored and self._token in ("", stored)
            else token,
            Step(State.IN_PLACE, "The webhook.") if has_hook else hook,
        ]

    def ask(self, dialogue: Dialogue) -> None:
        """This comes after the plan is agreed to, and before anything is changed."""
        if not self._needs_a_token:
            return
        dialogue.log.info(self._how_to_make_one())
        self._token = dialogue.ask_for_a_token("Paste the webhook's token", self._checked)
        if not self._token:
            raise InputError("The webhook needs its token, so nothing was changed.", _WITHOUT)

    def _checked(self, typed: str, named: str) -> str:
        token = tidy_token(typed, named)
        if why := self._github.why_not_for_workflows(token):
            raise InputError(
                f"{named} may not see the workflows of {self._github.repository.name} ({why}).",
                "Give it that repository, and the permission Actions: Read and write.",
            )
        return token

    def _how_to_make_one(self) -> str:
        return how_to_make_a_token(
            "webhook", self._server_url, self._github.repository.name, Needs(("Actions",))
        )

    def _output(self, name: str) -> str:
        return self._role.made.outputs.get(name, "") if self._role.made else ""

    def _store_the_token(self) -> None:
        self._stack.write_secret(self._output("WebhookTokenArn"), self._token)

    def _delete_the_hook(self, organization: str) -> None:
        hooks = self._github.hooks_of(organization)
        for hook in hooks.for_jobs():
            if hook.url == self._url:
                hooks.remove(hook)
        # While the function's object is there, the dispatcher and doctor expect a webhook.
        self._stack.remove_object(self._output("Store"), store.DISPATCHER)

    def _add_the_hook(self) -> None:
        if not (secret := self._stack.read_secret(self._output("WebhookSecretArn"))):
            raise ProvisionerError(f"The webhook's secret in {self._stack} has no value.")
        self._hooks.add(self._output("WebhookUrl"), secret)
