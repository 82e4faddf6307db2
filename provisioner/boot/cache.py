"""What cache.sh is given, and the objects with which each set of a cache begins."""

import base64
import hashlib
import json

from provisioner.boot.programs import RESTIC, pins_of
from provisioner.model.cache import MOST_CACHE_GB, CacheGrant

# A set is a repository of restic's. Two machines that each made one at once would mix their keys,
# so every set has the same. The key is no secret: the bucket is private, and encrypts for itself.
_CONFIG = base64.b64decode(
    "yT5q65DqH1DkV5GOlRjl0GeB1L7BM2AcDbjiY10ZbBBZkrCaGtCuqEFSwArahtpF9zRvVbCfsbo5Cw2fCMB6bqv8"
    "NcO7m8LX6838CInHA4p67kH8AUmBBYT6DD8cFn+Z0i710mg4HTF6+Jwkvbz4UbnvEFHIV040jJX0UxshQO+rNlrf"
    "vU2Ygz/jggbXC1j8SxJbjx/OUZiiVXI="
)
_SEALED_KEY = (
    "R9391cXHuzc8EX2vgenPVtOpzGnQMV3osW9SvFAe06wLx3OtyhDiW9A4tF2BHehN8nILgHSnhGGemt0oZuMSvB9L"
    "hrXtogQevV9qDo5AhHI8eh3A/hudBlYs8t0OIlxQDGkh1TVIaJ6/Tivp5pb07Ayf6bFhSgo97K6eB0AnhLSGVFP7"
    "lnawJH2N0mZopKLZ/6qBvTbpqc99dHkvZ87rxg=="
)
_SALT = base64.b64encode(bytes(64)).decode()
_KEY = json.dumps(
    {"kdf": "scrypt", "N": 2, "r": 1, "p": 1, "salt": _SALT, "data": _SEALED_KEY}
).encode()
EMPTY_SET = {f"keys/{hashlib.sha256(_KEY).hexdigest()}": _KEY, "config": _CONFIG}
SAVES_FOLDER = "snapshots"  # A save writes here last, once all that it needs is in the set.


def cache_values(grant: CacheGrant, boot_s: int) -> dict[str, str | int]:
    loan = grant.loan
    return {
        "STORE": loan.url,
        "AWS_DEFAULT_REGION": loan.region,
        "AWS_ACCESS_KEY_ID": loan.access_key,
        "AWS_SECRET_ACCESS_KEY": loan.secret_key,
        "AWS_SESSION_TOKEN": loan.token,
        "FOLDERS": "\n".join(f"{f.read_from}:{f.write_to}:{f.path}" for f in grant.folders),
        "RESTIC_PINS": pins_of(RESTIC),
        "RESTORE_BY": int(grant.restore_by),
        "BOOT_S": boot_s,
        "MOST_GB": MOST_CACHE_GB,
    }
