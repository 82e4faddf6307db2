"""Errors that a user reads. Each message gives the cause and, where there is one, the remedy."""


class ProvisionerError(Exception):
    """An error is shown as its cause and then its remedy. Code reads those, never the text."""

    exit_status = 1

    def __init__(self, cause: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


class InputError(ProvisionerError):
    """An input is wrong, and nothing was launched because of it."""

    exit_status = 2


class Interrupted(ProvisionerError):
    """A signal came, and the work did not finish in the time that was left."""


class CommandFailed(ProvisionerError):
    """The user's own command failed, and its exit status becomes ours."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.exit_status = status


class NoOffers(ProvisionerError):
    """A source has nothing to try, though another may."""

    def __init__(self, reason: str, remedy: str, *, permanent: bool = True) -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.permanent = permanent


class Rejected(ProvisionerError):
    """A provider definitely refused the call."""

    def __init__(self, code: str, detail: str, remedy: str = "") -> None:
        super().__init__(f"{code}: {detail}".strip(), remedy)
        self.code = code
        self.detail = detail


class Denied(ProvisionerError):
    """A service refused the credentials, or they lack a permission."""


class Forbidden(Denied):
    """The credentials have not expired, but they may not make this call in this place."""


class NoLogin(Denied):
    """There are no credentials at all for this service."""


class NotFound(Denied):
    """GitHub says that there is no such thing, as it also does of one that it keeps secret."""


class Transient(ProvisionerError):
    """The same call may succeed later."""


class Throttled(Transient):
    """The service declined to act for now, so the call took no effect."""


class Unreachable(Transient):
    """No connection was made, so the call took no effect."""


class NoAnswer(Transient):
    """The call may or may not have taken effect."""


def exit_status(error: BaseException) -> int:
    return error.exit_status if isinstance(error, ProvisionerError) else 1


def explain(error: BaseException) -> str:
    """Returns any error as a message, since users are never shown a traceback."""
    if isinstance(error, ProvisionerError):
        return str(error)
    return (
        f"Unexpected {type(error).__name__}: {error}. This is a bug in provisioner; "
        "please report it with this log."
    )
