"""A GitHub App as GitHub sees it: the key that it trusts, and the tokens that it has handed out."""

import base64
import json
import secrets
from functools import cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from provisioner.runtime.clock import Clock
from provisioner.sandbox import shapes
from provisioner.sandbox.shapes import Json

_TOKEN_S, _LONGEST_JWT_S = 3600, 600


class App:
    id = "4242"
    installation = 77

    def __init__(self, clock: Clock) -> None:
        self.repositories = {"acme/kernels"}
        self.permissions = dict.fromkeys(("administration", "actions", "statuses"), "write")
        self.tokens: dict[str, float] = {}  # This maps each token to when it expires.
        self._clock = clock

    @property
    def key(self) -> str:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return _key().private_bytes(*form, serialization.NoEncryption()).decode()

    def has_signed(self, jwt: str) -> bool:
        try:
            header, claims, signature = (_decode(part) for part in jwt.split("."))
            signed = jwt.rpartition(".")[0].encode()
            _key().public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
        except (ValueError, InvalidSignature):
            return False
        said, now = json.loads(claims), self._clock.now()
        is_current = said["iat"] <= now < said["exp"] <= now + _LONGEST_JWT_S
        return json.loads(header)["alg"] == "RS256" and str(said["iss"]) == self.id and is_current

    def accepts(self, token: str) -> bool:
        return self._clock.now() < self.tokens.get(token, 0)

    def new_token(self) -> Json:
        token = f"ghs_{secrets.token_hex(18)}"
        self.tokens[token] = self._clock.now() + _TOKEN_S
        return {"token": token, "expires_at": shapes.timestamp(self.tokens[token])}

    def json(self, url: str) -> Json:
        return {
            **shapes.resource(f"{url}/installation", "access_tokens repositories html"),
            **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at"), None),
            **dict.fromkeys(("created_at", "updated_at"), shapes.EPOCH),
            "id": self.installation,
            # GitHub's description wants the fields of a user and of an enterprise at once.
            "account": shapes.user(url, "acme")
            | {"name": "acme", "slug": "acme", "created_at": None, "updated_at": None},
            "app_id": int(self.id),
            "app_slug": "runners",
            "target_id": 1,
            "target_type": "Organization",
            "repository_selection": "selected",
            "permissions": self.permissions,
            "events": [],
        }


def _decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


@cache
def _key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)
