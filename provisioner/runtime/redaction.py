"""Removes the secrets that can be recognized by their form alone.

Stop never saw the registration that start put on a machine, and GitHub masks nothing in a file.
"""

import re

_BY_FORM = re.compile(
    r"gh[opsur]_[\w.-]{20,}|github_pat_\w{20,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\bA[A-Z2-7]{28}\b"  # This is a registration token.
    r"|\beyJ[\w+/=.-]{40,}"  # This is JSON in base64, as in a just-in-time config or a JWT.
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
)
# Machine learning logs are full of "tokens", so only a long value after such a name is removed.
_BY_NAME = re.compile(
    r"""(?ix)
    ( (?:token|secret|passw(?:or)?d|jit_?config|(?:api|access|secret|private)[_-]?key)
      (?: ["']? = | ["'] : \ ? )
    | --(?:token|jitconfig|password) \s
    | authorization: \ (?:bearer|basic|token) \s
    | :// [^\s/:@]{1,100} : (?=[^\s/@]+@) )
    (?: "[^"\n]{8,}" | '[^'\n]{8,}' | [^\s"'@]{8,} )
    """
)


def without_secrets(text: str) -> str:
    return _BY_NAME.sub(r"\1***", _BY_FORM.sub("***", text))
