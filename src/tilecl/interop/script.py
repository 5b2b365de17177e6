"""Runs the user's Python as part of a command: a script, or a module that a campaign names."""

import importlib
import itertools
import os
import runpy
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from contextvars import copy_context
from pathlib import Path
from types import ModuleType

import tilecl as tl
from tilecl.runtime import scope
from tilecl.runtime.calls.call import Call

_STDOUT, _STDERR = 1, 2
_runs = itertools.count()

#: The most calls that are kept of one workload, since a loop may slide a slice without end.
MOST_VARIANTS = 256


class Calls:
    """Hears a script's calls, and keeps each that differs in a workload, an offset or a constant.

    The value of a kernel's `tl.Scalar` is no constant, and a warm call does not report it.
    """

    def __init__(self) -> None:
        self.kept: list[tl.Workload] = []
        self.cut_short: list[tl.Workload] = []
        self._heard: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self._lock = threading.Lock()

    def __call__(self, call: Call) -> None:
        variant = str(call.signature), tuple(view.offset for view in call.operands)
        with self._lock:
            heard = self._heard[call.identity]
            if variant not in heard and len(heard) <= MOST_VARIANTS:
                heard.add(variant)
                calls = self.kept if len(heard) <= MOST_VARIANTS else self.cut_short
                calls.append(tl.Workload(call, call.target()))


def read(path: Path, arguments: Sequence[str] = ()) -> Calls:
    """Runs a script as `__main__`, and gives the calls that it made."""
    script, calls = path.resolve(), Calls()
    with (
        _as_guest([script.parent], [str(path), *arguments]),
        scope.changed(f"script {next(_runs)}", listeners=(*scope.current.get().listeners, calls)),
        _for_threads(),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as end:
            if end.code not in (None, 0):
                reason = f"status {end.code}" if isinstance(end.code, int) else f"{end.code!r}"
                raise tl.ArgumentError(f"{path}: the script exited with {reason}") from None
        except Exception as error:
            problem = describe(error, script.parent)
            raise tl.ArgumentError(f"{path}: the script raised {problem}") from error
    if not calls.kept:
        raise tl.ArgumentError(f"{path}: the script calls no kernel and no op")
    return calls


@contextmanager
def importing(folder: Path) -> Iterator[None]:
    """Lets `load` find modules in `folder`, and then in the working folder."""
    with _as_guest([folder.resolve(), Path.cwd()], sys.argv[:1]):
        yield


def load(name: str, folder: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            problem = f"there is no module {name!r}, beside this file or installed"
        else:
            problem = f"importing {name!r} raised {describe(error, folder.resolve())}"
        raise tl.ArgumentError(problem) from error


def describe(error: BaseException, folder: Path) -> str:
    """The exception, and the last line of the user's own code that it passed through."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == folder]
    if not own or isinstance(error, tl.KernelError):
        return text
    return f"{text}\n{own[-1].filename}:{own[-1].lineno}:\n    {own[-1].line}"


@contextmanager
def _for_threads() -> Iterator[None]:
    """Threads that start in this block get the present `capture` and `use` too."""
    context, profiler = copy_context(), threading.getprofile()

    def inherit(*_: object) -> None:
        sys.setprofile(profiler)
        for variable, value in context.items():
            variable.set(value)

    # A profiler is the one hook that runs in each new thread, ahead of its own code.
    threading.setprofile(inherit)
    try:
        yield
    finally:
        threading.setprofile(profiler)


@contextmanager
def _as_guest(folders: Sequence[Path], argv: list[str]) -> Iterator[None]:
    """Sends output to stderr, and afterwards undoes what would reach the next target."""
    path, old_argv, modules = sys.path[:], sys.argv, set(sys.modules)
    environment = dict(os.environ)
    sys.path[:0] = map(str, folders)
    sys.argv = argv
    importlib.invalidate_caches()
    try:
        with _output_to_stderr(), chdir("."):
            yield
    finally:
        # Another target's folder may hold other modules of the same names.
        added = set(sys.modules) - modules
        local = {name for name in added if _folder_of(sys.modules[name]) == folders[0]}
        for name in added:
            if name.partition(".")[0] in local:
                del sys.modules[name]
        sys.path[:], sys.argv = path, old_argv
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _folder_of(module: ModuleType) -> Path | None:
    """The entry of `sys.path` that a top-level module was found in."""
    # vars, since getattr wakes lazy modules.
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
    if spec is None or "." in spec.name:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Covers C libraries and child processes too."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, _STDOUT)
        os.close(saved)
