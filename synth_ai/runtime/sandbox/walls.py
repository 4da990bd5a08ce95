"""The kinds of sandbox. Each turns a command into one that runs inside it."""

import functools
import glob
import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from synth_ai.runtime.sandbox.folder import HOME, WORKSPACE, Folder
from synth_ai.runtime.sandbox.settings import Confinement, NoSandbox

WAY_OUT = "Or pass --sandbox none, which runs the model's code with all your rights."

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_OF_ETC = ("alternatives", "ld.so.cache", "passwd", "group", "hosts", "java*", "fonts")
_FOR_THE_NETWORK = (
    *("resolv.conf", "nsswitch.conf", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf"),
    *("ca-certificates", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"),
)
# Not the whole prefix, which may be the project's folder, or `~/.local`.
_OF_A_PYTHON = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TEMPORARY = (Path("/tmp"), Path("/dev/shm"))
_MOST_LINKS = 40


class Walls(Protocol):
    def command(self, argv: Sequence[str], folder: Folder) -> list[str]:
        """It is started in the workspace, with `variables` and no others."""

    def variables(self, folder: Folder) -> dict[str, str]: ...

    def advice(self, cause: str) -> str:
        """For a user on whose machine the simplest command fails with this cause."""


class Unconfined:
    def __init__(self, confinement: Confinement) -> None:
        pass

    def command(self, argv: Sequence[str], folder: Folder) -> list[str]:
        return list(argv)

    def variables(self, folder: Folder) -> dict[str, str]:
        path = os.environ.get("PATH", _PATH)
        return _variables(str(folder.home), str(folder.tmp), _python_folders(folder, "") + path)

    def advice(self, cause: str) -> str:
        return f"Cannot run commands: {cause}."


class Bubblewrap:
    def __init__(self, confinement: Confinement) -> None:
        if sys.platform != "linux":
            raise NoSandbox(
                "The app runs commands in a sandbox, which needs Linux with bubblewrap. Use a "
                f"Linux machine, or a virtual one. {WAY_OUT}"
            )
        if not (program := shutil.which("bwrap")):
            raise NoSandbox(
                "The app runs commands in a sandbox, which needs bubblewrap. Install it, as with "
                f"`sudo apt install bubblewrap` or `sudo dnf install bubblewrap`. {WAY_OUT}"
            )
        usage = subprocess.run([program, "--help"], capture_output=True, check=False).stdout
        self._start = [
            *(os.path.abspath(program), "--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
            *["--disable-userns"] * (b"--disable-userns" in usage),  # Since 0.8.
            *["--share-net"] * confinement.settings.network,
            # As process 1, the command takes all others along when it ends.
            *("--die-with-parent", "--as-pid-1", "--new-session", "--hostname", "localhost"),
            *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
        ]
        self._view = list(_view(confinement))

    def command(self, argv: Sequence[str], folder: Folder) -> list[str]:
        # An app may name a file as `episode.workspace / "main.py"`, which lies elsewhere inside.
        argv = [word.replace(str(folder.workspace), WORKSPACE) for word in argv]
        return [
            *self._start,
            *(word for place in _TEMPORARY for word in ("--bind", str(folder.tmp), str(place))),
            *self._view,
            *("--bind", str(folder.home), HOME),
            *("--bind", str(folder.workspace), WORKSPACE, "--chdir", WORKSPACE),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--", *argv),
        ]

    def variables(self, folder: Folder) -> dict[str, str]:
        return _variables(HOME, "/tmp", _python_folders(folder, HOME) + _PATH)

    def advice(self, cause: str) -> str:
        return (
            f"The app runs commands in a sandbox, and bubblewrap does not work here: {cause}. "
            "It needs user namespaces: see the sysctls `user.max_user_namespaces`, "
            "`kernel.unprivileged_userns_clone` and, on Ubuntu, "
            "`kernel.apparmor_restrict_unprivileged_userns`. A container must be started with "
            f"leave to make them. {WAY_OUT}"
        )


KINDS: dict[str, Callable[[Confinement], Walls]] = {"bubblewrap": Bubblewrap, "none": Unconfined}


def _variables(home: str, tmp: str, path: str) -> dict[str, str]:
    return {
        "PATH": path,
        "HOME": home,
        "TMPDIR": tmp,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        # The same order of sets on every run, and no bytecode to hide an edit made within a second.
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        # Threads' buffers count as memory, so the cap would else depend on the number of cores.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        **({"PYTHONUSERBASE": site.getuserbase()} if _user_packages() else {}),
    }


def _python_folders(folder: Folder, home: str) -> str:
    """The start of a PATH on which `python3` is this interpreter. `home` is as seen inside."""
    own = os.path.dirname(sys.executable)
    if os.path.realpath(os.path.join(own, "python3")) == os.path.realpath(sys.executable):
        return f"{own}:"
    if not folder.has_been_used:
        (folder.home / "bin").mkdir(exist_ok=True)
        (script := folder.home / "bin/python3").write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
        )
        script.chmod(0o755)
    return f"{home or folder.home}/bin:{own}:"


@functools.cache
def _user_packages() -> list[str]:
    return [path for path in [site.getusersitepackages()] if path in sys.path]


def _view(confinement: Confinement) -> Iterator[str]:
    """The options that make the files of the sandbox, outer folders first."""
    settings = confinement.settings
    for named in settings.read:
        if not os.path.exists(named):
            raise NoSandbox(f"`sandbox.read`: there is no {named}.")
        if named == "/":
            raise NoSandbox("`sandbox.read`: name the folders that are needed, and not /.")
    of_etc = _OF_ETC + _FOR_THE_NETWORK * settings.network
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}
    wanted = [
        *_SYSTEM,
        *(path for name in of_etc for path in glob.glob(f"/etc/{name}")),
        *(os.path.join(prefix, part) for prefix in prefixes for part in _OF_A_PYTHON),
        *_user_packages(),
        *settings.read,
    ]
    shown = {Path(os.path.abspath(path)) for path in wanted if os.path.exists(path)}
    hidden = set(_hidden(shown, confinement.private))
    is_open: dict[Path, bool] = {}
    links = list(_links_to(Path(sys.executable)))
    # Were the way to a mount writable, one command could make it a link before the next is set up.
    stems = {
        above
        for path in (*shown, *links)
        for above in path.parents
        if above.parent in _TEMPORARY and above not in shown
    }
    yield from (word for stem in stems for word in ("--tmpfs", str(stem)))

    def can_see(path: Path) -> bool:
        return next((is_open[above] for above in (path, *path.parents) if above in is_open), False)

    for path in sorted(shown | hidden):
        if path in shown and not can_see(path):
            is_open[path] = True
            yield from ("--ro-bind", str(path), str(path))
        elif path not in shown and can_see(path):
            is_open[path] = False
            yield from ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull)
            yield str(path)
    for link in links:
        if not can_see(link):
            yield from ("--symlink", os.path.realpath(link), str(link))
    for path in {*stems, *(each for each, seen in is_open.items() if not seen and each.is_dir())}:
        yield from ("--remount-ro", str(path))


def _hidden(shown: set[Path], private: Sequence[str]) -> Iterator[Path]:
    """As they would appear inside. A project may well be in `/usr/src/app`."""
    here = Path.cwd()
    nearest = [folder / ".env" for folder in (here, *here.parents)]
    paths = [*map(str, (here, *nearest)), os.path.expanduser("~"), tempfile.gettempdir(), *private]
    for path in (Path(os.path.realpath(path)) for path in paths if os.path.exists(path)):
        for each in shown:
            if (real := each.resolve()) in path.parents:
                yield each / path.relative_to(real)


def _links_to(program: Path) -> Iterator[Path]:
    """A virtual environment's Python may lead to the real one by way of other folders."""
    for _ in range(_MOST_LINKS):
        if not program.is_symlink():
            return
        yield program
        program = Path(os.path.normpath(program.parent / program.readlink()))
