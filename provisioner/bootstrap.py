"""The action's first step: install the locked dependencies, then run this copy of the package.

Run as a script with -I -S, so that nothing of the workspace or of the caller's site-packages
can be imported. It uses the standard library only.
"""

import configparser
import hashlib
import importlib.util
import os
import re
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
LOCK = PACKAGE / "requirements" / "action.txt"
_PARTS = 2
_EXTRAS = {"gcp": "Google's libraries", "app": "the libraries for a GitHub App"}
# These are pip's settings that say where and how to download. Its others, such as a constraints
# file, are meant for the caller's own packages.
_DOWNLOAD_SETTINGS = (
    *("index-url", "extra-index-url", "no-index", "find-links", "trusted-host", "proxy"),
    *("cert", "client-cert", "keyring-provider", "timeout", "default-timeout", "retries"),
    *("resume-retries", "cache-dir", "no-cache-dir"),
)


class SetupError(Exception):
    pass


def dependencies(temp: Path, lock_file: Path) -> list[Path]:
    """Returns the dependencies' folders.

    They are installed once for each job, lock and interpreter.
    """
    lock = lock_file.read_text()
    target = temp / f"provisioner-{hashlib.sha256((lock + sys.version).encode()).hexdigest()[:16]}"
    if not target.is_dir():
        # The folder is renamed when complete, so an interrupted install never passes for a finished
        # one.
        with tempfile.TemporaryDirectory(dir=temp) as scratch:
            staging = Path(scratch, "site")
            staging.mkdir()
            _install(re.findall(r"^[a-z](?:.*\\\n)*.*\n", lock, re.MULTILINE), staging)
            with suppress(OSError):  # Another step may have finished first.
                staging.rename(target)
    return [target / str(part) for part in range(_PARTS)]


def _install(pins: list[str], staging: Path) -> None:
    """Installs the pins with several pips side by side, since each fetches one at a time."""
    command = [*_pip(), "install", "--require-hashes", "--no-deps", "--only-binary=:all:"]
    command += ["--no-compile", "--disable-pip-version-check", "--no-input", "--quiet"]
    environ = _pip_environ()

    def install(part: int) -> None:
        (staging / f"{part}.txt").write_text("".join(pins[part::_PARTS]))
        result = subprocess.run(
            [*command, "--target", str(part), "-r", f"{part}.txt"],
            env=environ,
            cwd=staging,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode:
            message = " ".join(result.stderr.split())[-600:]
            raise SetupError(
                f"pip failed ({message}). Check that the runner reaches a package index"
            )

    with ThreadPoolExecutor(_PARTS) as pool:
        list(pool.map(install, range(_PARTS)))


def _pip_environ() -> dict[str, str]:
    """Returns the variables for pip, with only the caller's settings for downloading."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if name != "PROVISIONER_INPUTS" and not name.startswith("PIP_")
    }
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        # The package reports a missing file itself, after it has cleaned what it can.
        if name in environ and not Path(environ[name]).exists():
            del environ[name]
    configured = _pip_configuration()
    for setting in _DOWNLOAD_SETTINGS:
        name = "PIP_" + setting.upper().replace("-", "_")
        if value := os.environ.get(name) or configured.get(setting):
            environ[name] = value
    return environ | {"PIP_CONFIG_FILE": os.devnull}


def _pip_configuration() -> dict[str, str]:
    """Reads pip's configuration files, from the places and in the order that its manual gives."""
    own = os.environ.get("PIP_CONFIG_FILE", "")
    if own == os.devnull:
        return {}
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(f"{folder}/pip" for folder in shared), "/etc"]
    if not Path(own).is_file():
        user = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        folders += ["~/.pip", f"{user}/pip", "~/Library/Application Support/pip"]
    folders.append(str(Path(sys.executable).parent.parent))
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeDecodeError):
        parser.read([*(os.path.expanduser(f"{folder}/pip.conf") for folder in folders), own])  # noqa: PTH111
    return {
        name.replace("_", "-").removeprefix("--"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for name, value in parser.items(section)
    }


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


class _Untraced(SourceFileLoader):
    """This loader writes no bytecode, to keep the checkout clean."""

    def set_data(self, *details: object, **options: object) -> None:
        pass


def _finder(folder: str) -> FileFinder:
    if not Path(folder).is_relative_to(PACKAGE):
        raise ImportError
    return FileFinder(folder, (_Untraced, [".py"]))


def load_package() -> None:
    """Loads the package by its location, since the folder above it may be the user's workspace."""
    sys.path_hooks.insert(0, _finder)
    loader = _Untraced("provisioner", str(PACKAGE / "__init__.py"))
    spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
    assert spec is not None
    assert spec.loader is not None
    sys.modules["provisioner"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["provisioner"])


def _report(level: str, what: str, error: Exception) -> None:
    message = str(error).replace("%", "%25").replace("##[", "## [")
    print(f"::{level}::provisioner could not install {what}: {message}.", flush=True)


def main() -> None:
    try:
        temp = Path(os.environ.get("RUNNER_TEMP") or tempfile.mkdtemp()).resolve()
        sys.path += map(str, dependencies(temp, LOCK))
    except (SetupError, OSError) as error:
        _report("error", "its dependencies", error)
        sys.exit(1)

    def install_extra(name: str) -> None:
        try:
            sys.path += map(str, dependencies(temp, LOCK.with_name(f"{name}.txt")))
        except (SetupError, OSError) as error:  # Stop can still clean whatever does not need it.
            _report("warning", _EXTRAS[name], error)

    load_package()
    importlib.import_module("provisioner.runtime.extras").installers.append(install_extra)
    runpy.run_module("provisioner", run_name="__main__")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("provisioner was interrupted while it was setting itself up.")
