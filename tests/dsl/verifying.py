"""Has the compiler verify the loop IR of each kernel."""

from unittest import mock

from tilecl.dsl import compiler
from tilecl.dsl.lowering.kernels import lower
from tilecl.dsl.lowering.verify import verify


def verified():
    def checked(*args):
        verify(function := lower(*args))
        return function

    return mock.patch.object(compiler, "lower", checked)
