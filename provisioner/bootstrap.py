"""The action's first step: install the locked dependencies, then run this copy of the package.

Run as a script with -I -S, so that nothing of the workspace or of the caller's site-packages
can be imported. It uses the standard library only.
"""

import hashlib
import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
LOCK = PACKAGE / "requirements" / "action.txt"


class SetupError(Exception):
    pass


def dependencies(temp: Path) -> Path:
    """Installed once for each job, lock and interpreter."""
    key = hashlib.sha256(LOCK.read_bytes() + sys.version.encode()).hexdigest()[:16]
    target = temp / f"provisioner-{key}"
    if target.is_dir():
        return target
    # Renamed when complete, so that an interrupted install is never taken for a finished one.
    with tempfile.TemporaryDirectory(dir=temp) as scratch:
        staging = Path(scratch, "site")
        options = ["--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile"]
        options += ["--disable-pip-version-check", "--no-input", "--quiet"]
        result = subprocess.run(
            [*_pip(), "install", *options, "--target", str(staging), "-r", str(LOCK)],
            env={name: value for name, value in os.environ.items() if name != "PROVISIONER_INPUTS"},
            cwd=scratch,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode:
            said = " ".join(result.stderr.split())[-600:]
            raise SetupError(f"pip failed ({said}). Check that the runner reaches a package index")
        with suppress(OSError):  # another step may have finished first
            staging.rename(target)
    return target


def _pip() -> list[str]:
    module = [sys.executable, "-I", "-m", "pip"]
    installed = "import importlib.util as u; raise SystemExit(not u.find_spec('pip'))"
    if subprocess.run([sys.executable, "-I", "-c", installed], check=False).returncode == 0:
        return module
    # A wheel of pip runs as it is, and Python ships one for ensurepip.
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in (bundled, Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled)):
        for wheel in folder.glob("pip-*.whl"):
            return [sys.executable, "-I", str(wheel / "pip")]
    raise SetupError(f"{sys.executable} has no pip. Install it, or run actions/setup-python first")


def load_package() -> None:
    """By location: the folder above it may be the workspace, which must stay off the path."""
    spec = importlib.util.spec_from_file_location("provisioner", PACKAGE / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["provisioner"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["provisioner"])


def main() -> None:
    try:
        temp = Path(os.environ.get("RUNNER_TEMP") or tempfile.mkdtemp()).resolve()
        site = dependencies(temp)
    except (SetupError, OSError) as error:
        message = str(error).replace("%", "%25").replace("##[", "## [")
        print(f"::error::provisioner could not install its dependencies: {message}.")
        sys.exit(1)
    sys.path.append(str(site))
    sys.pycache_prefix = str(site / "bytecode")  # keeps the checkout clean
    load_package()
    runpy.run_module("provisioner", run_name="__main__")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("provisioner was interrupted while it was setting itself up.")
