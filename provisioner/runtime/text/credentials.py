"""Reads what a login is made of, from inputs and variables. No message here shows a secret."""

import re
from collections.abc import Mapping

from provisioner.errors import InputError
from provisioner.runtime.text.fields import Fields, Form, canonical, trim

UNSET_SECRET_HINT = (
    "A secret reads as empty when it is not set, is misspelled, or the run comes from a fork"
)

_URL = Form(
    r"(?a)https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[!-~]*)?",
    "a URL such as https://example.com",
)


def read_secret(inputs: Fields, key: str) -> str | None:
    value = inputs.text(key)
    if value and not re.fullmatch(r"[!-~]+", value):
        remedy = inputs.front_end.choose(action="Store the secret again", command="Set it again")
        raise inputs.error(key, "holds a space, a line break or a non-ASCII character", remedy)
    return value


def check_pair(inputs: Fields, first: str, second: str, what: str) -> None:
    given = [canonical(key) in inputs for key in (first, second)]
    if given[0] != given[1]:
        raise inputs.error(
            second if given[0] else first,
            f"is empty, but the other half of {what} is set",
            "Give both or neither"
            + inputs.front_end.choose(action=f". {UNSET_SECRET_HINT}", command=""),
        )


def read_pasted_file(inputs: Fields, key: str) -> str:
    """Returns a pasted key as OpenSSH needs it: with LF, no padding, and a final line break."""
    return "".join(f"{trim(line)}\n" for line in (inputs.text(key) or "").splitlines())


def read_private_key(inputs: Fields, key: str) -> str:
    text = read_pasted_file(inputs, key).replace("\\n", "\n").rstrip()
    if text and not re.fullmatch(
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\n.+\n-----END .*-----", text
    ):
        raise inputs.error(
            key, "is not a private key", "Store the whole file, with its BEGIN and END lines"
        )
    return text and f"{text}\n"


def read_variable(environ: Mapping[str, str], name: str, form: Form, flag: str = "") -> str | None:
    value = trim(environ.get(name, ""))
    if value and not re.fullmatch(form.pattern, value):
        named = f"{flag} (or {name})" if flag else name
        value = re.sub("//.*@", "//***@", value)  # A URL can hold a password.
        raise InputError(f"{named} is {value!r}.", f"Give {form.described}.")
    return value or None


def read_url(environ: Mapping[str, str], name: str) -> str | None:
    url = read_variable(environ, name, _URL)
    return url and url.rstrip("/")
