"""The programs that a machine downloads, each pinned by its version and its hash."""

from provisioner.model import Download

RESTIC = "restic"
_RESTIC = "https://github.com/restic/restic/releases/download/v0.18.1/restic_0.18.1_linux_{}.bz2"
_ECR = (
    "https://amazon-ecr-credential-helper-releases.s3.us-east-2.amazonaws.com"
    "/0.10.1/linux-{}/docker-credential-ecr-login"
)
_GCR = (
    "https://github.com/GoogleCloudPlatform/docker-credential-gcr/releases/download"
    "/v2.1.30/docker-credential-gcr_linux_{}-2.1.30.tar.gz"
)


def _builds(url: str, x64: str, arm64: str) -> dict[str, Download]:
    return {
        "x64": Download(url=url.format("amd64"), sha256=x64),
        "arm64": Download(url=url.format("arm64"), sha256=arm64),
    }


# A cloud's name stands for its helper, which logs Docker in to that cloud's registry.
PROGRAMS = {
    RESTIC: _builds(
        _RESTIC,
        "680838f19d67151adba227e1570cdd8af12c19cf1735783ed1ba928bc41f363d",
        "87f53fddde38764095e9c058a3b31834052c37e5826d2acf34e18923c006bd45",
    ),
    "ec2": _builds(
        _ECR,
        "ae5f2c0f1a2283f687e24a529f41d58f29c0a5bcfa0b60d1d3f8dc33b7eac4f2",
        "d321a6c4044fda6a4c6c6054d8e5b56ae9c902b6e37f5cc3b0d89df9298b07ef",
    ),
    "google": _builds(
        _GCR,
        "d5c90c03d90271873a8619b1f73023a0266ae3fc91965ce9c81d7903e4b54eb6",
        "ac9c0237e40505f09796c2bf8a90377246a6fd3cb65e6eada77009ae0f2d3b00",
    ),
}


def pins_of(name: str) -> str:
    """Returns the program's builds as programs.sh reads them, by uname's word for each."""
    builds = {"x86_64": PROGRAMS[name]["x64"], "aarch64": PROGRAMS[name]["arm64"]}
    return "\n".join(f"{word} {build.url} {build.sha256}" for word, build in builds.items())
