"""What the tests of worker processes run in them."""

import os
import sys
import time

from tilecl.tuner.trial.faults import Fault


class Service:
    def chatter(self):
        print("from Python", flush=True)
        os.write(1, b"from a driver\n")
        return os.getpid()

    def refuse(self):
        raise Fault("wrong", "no good")

    def hang(self):
        time.sleep(600)

    def abort(self):
        os.write(2, b"last words\n")
        os.abort()

    def raise_unpicklable(self):
        class Local(Exception):
            pass

        raise Local("odd")


def fail_to_start():
    raise RuntimeError("no driver")


class Typist:
    def knows(self, problem):
        return "ml_dtypes" in sys.modules
