"""An object that lives in a child process, which can be killed and dies with its parent.

`multiprocessing` will not do: a fork hangs once OpenCL is in use, and spawn runs the user's
`__main__` again.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar

from tilecl.dsl.errors import DeviceError
from tilecl.runtime.children import python_child
from tilecl.runtime.disk import NoRoom
from tilecl.runtime.drivers.interface import Lost
from tilecl.tuner.trial.faults import Disconnected, Fault, describe

Service = TypeVar("Service")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

_START_SECONDS = 120.0
_ENVIRONMENT = {
    # A killed process would leave pyopencl's cache locked for a minute.
    "PYOPENCL_NO_CACHE": "1",
    # There is a worker for each core already.
    "OPENBLAS_NUM_THREADS": "1",
}


class Worker(Generic[Service]):
    """Holds `make()` in a child, which is started when needed. One thread calls it at a time."""

    def __init__(self, make: Callable[[], Service]) -> None:
        self._make = make
        self._child: _Child | None = None
        self._closed = False
        self._lock = threading.Lock()

    @property
    def running(self) -> bool:
        return self._child is not None

    def start(self) -> "_Child":
        with self._lock:
            if self._closed:
                raise Fault("crash", "the worker was stopped")
            if self._child:
                return self._child
            child = self._child = _Child()
        try:
            child.exchange(self._make, _START_SECONDS)
        except (Fault, NoRoom) as fault:
            self.kill()
            error = Lost if isinstance(fault, Disconnected) else DeviceError
            raise error(f"a tuning worker could not start: {fault}") from None
        return child

    def call(
        self,
        seconds: float,
        method: Callable[Concatenate[Service, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        """The result of one of the service's methods. It raises a `Fault`, or `NoRoom`."""
        child = self.start()
        try:
            answer: Answer = child.exchange((method.__name__, args, kwargs), seconds)
        except Fault as fault:
            # After any of these, the child's memory or its OpenCL context cannot be trusted.
            if fault.kind in ("hang", "crash", "stray"):
                self.kill()
            raise
        return answer

    def kill(self) -> None:
        """Ends the child now, from any thread. The next call starts another."""
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.close()

    def close(self) -> None:
        """Ends the child for good."""
        self._closed = True
        self.kill()


class _Child:
    """One process, which answers each pickled request with a pickled reply."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._busy = threading.Lock()
        self._late = False
        self._process = python_child(
            f"from {__name__} import serve; serve({os.getpid()})",
            _ENVIRONMENT,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def exchange(self, request: object, seconds: float) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        alarm = threading.Timer(seconds, self._give_up)
        alarm.daemon = True
        with self._busy:
            if requests.closed:
                raise Fault("crash", "the worker was stopped")
            alarm.start()
            try:
                _send(requests, pickle.dumps(request))
                reply = pickle.load(replies)
            except (OSError, EOFError, pickle.UnpicklingError):
                reply = self._cause_of_death()
            finally:
                alarm.cancel()
            if self._late:
                reply = Fault("hang", f"it had not finished after {seconds:.0f} s")
        if isinstance(reply, Fault | NoRoom):
            raise reply
        return reply

    def close(self) -> None:
        self._kill()
        self._process.wait()
        with self._busy:
            for stream in (self._process.stdin, self._process.stdout, self._log):
                with contextlib.suppress(OSError):
                    assert stream
                    stream.close()

    def _kill(self) -> None:
        """What it has started ends with it: a compiler, an agent, or the ssh that leads to one."""
        if os.name == "posix" and self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def _give_up(self) -> None:
        self._late = True
        self._kill()

    def _cause_of_death(self) -> Fault:
        self._kill()
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return Fault("crash", ": ".join([f"its process died ({cause})", *last_words]))


def serve(parent: int) -> None:
    """The child's whole life: makes the service, then answers calls of its methods."""
    # Drivers print, so standard output cannot carry the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    service = None
    while True:
        reply = None
        try:
            request = pickle.loads(requests.get())
            if service is None:
                service = request()
                gc.freeze()  # no collection need walk what was imported
            else:
                name, args, kwargs = request
                reply = getattr(service, name)(*args, **kwargs)
        except (Fault, NoRoom) as error:
            reply = error
        except Lost as error:
            reply = Disconnected("crash", str(error))
        except Exception as error:  # it may not pickle
            reply = Fault("crash", describe(error))
        _send(replies, reply)


def _send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _listen(requests: queue.SimpleQueue[bytes]) -> None:
    """Ends the process, even in a hung kernel, as soon as the parent's end of the pipe closes."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _watch(parent: int) -> None:
    """A fork of the parent keeps the pipe open, so the parent itself is watched too."""
    while os.name != "posix" or os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
