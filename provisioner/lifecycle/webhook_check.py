"""Doctor's check of the webhook, for a store that has ever heard from one."""

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.hook_state import HookState
from provisioner.model import Check, CheckStatus
from provisioner.model.store import DISPATCHER

_NAME = "webhook"
_MEANWHILE = "Until then, jobs wait for the schedule."


def check_webhook(context: Context) -> list[Check]:
    try:
        state = HookState.read(context.store().read(DISPATCHER))
    except ProvisionerError:  # The store's own check says what is wrong.
        return []
    if state is None:
        return []
    if state.error:
        detail = f"it could not start {state.workflow}: {state.error}"
        fix = "Push that workflow, or run init with a new token in DISPATCH_TOKEN."
        return [Check(_NAME, CheckStatus.FAILED, detail, f"{fix} {_MEANWHILE}")]
    if context.settings.repositories and not state.organization:
        detail = "it tells only of one repository's jobs, so the dispatcher has to poll"
        return [Check(_NAME, CheckStatus.WARNING, detail, "Run 'provisioner init --organization'.")]
    try:
        return [_check_deliveries(context, state.organization or context.settings.repository)]
    except ProvisionerError as error:
        return [Check(_NAME, CheckStatus.NOT_CHECKED, error.cause, error.remedy)]


def _check_deliveries(context: Context, owner: str) -> Check:
    hooks = context.github.hooks(owner)
    hook = next((each for each in hooks.for_jobs() if ".lambda-url." in each.url), None)
    if hook is None or not hook.is_active:
        fix = "Turn it on, or run 'provisioner init' with --webhook or --no-webhook."
        return Check(_NAME, CheckStatus.WARNING, "GitHub has no active hook for it", fix)
    statuses = hooks.last_statuses(hook)
    if failed := [status for status in statuses if not 200 <= status < 300]:
        answer = f"was answered with {failed[0]}" if failed[0] else "got no answer"
        detail = f"{len(failed)} of its last {len(statuses)} deliveries failed; the latest {answer}"
        status = CheckStatus.FAILED if failed[0] == statuses[0] else CheckStatus.WARNING
        fix = "For 401, delete the hook and run init again. Otherwise read the function's log."
        return Check(_NAME, status, detail, fix)
    return Check(_NAME, CheckStatus.OK, f"its last {len(statuses)} deliveries arrived")
