"""Importing ESPnet in half the time, by putting off work that most jobs never need until it is needed."""

import functools
import gc
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

Function = Callable[..., object]

# Every task imports these. The first brings ESPnet's speech synthesis and numba, the second all of scipy.stats.
RARELY_USED = ("espnet2.main_funcs.calculate_all_attentions", "scipy.signal")


def _from_espnet(target: object) -> bool:
    return inspect.isfunction(target) and target.__module__.startswith("espnet2.")


def _decorating_when_called(decorator: Function, is_needed: Callable[[], bool]) -> Function:
    """The same decorator, which for ESPnet's functions does its work at the first call that needs it."""

    def decorate(*targets: Function, **options: object) -> object:
        if options or len(targets) != 1 or not _from_espnet(function := targets[0]):
            return decorator(*targets, **options)
        decorated = functools.cache(functools.partial(decorator, function))

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            return (decorated() if is_needed() else function)(*args, **kwargs)  # type: ignore[operator]

        return call

    return decorate


@contextmanager
def postponed(module: str) -> Iterator[None]:
    """Within this block, importing a function from the module imports nothing. Calling that function does."""

    def stand_in(name: str) -> Function:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)

    placeholder = types.ModuleType(module)
    vars(placeholder)["__getattr__"] = stand_in
    sys.modules.setdefault(module, placeholder)
    try:
        yield
    finally:
        if sys.modules[module] is placeholder:
            del sys.modules[module]


@contextmanager
def _without_garbage_collection(command: bool) -> Iterator[None]:
    """The collector would walk the growing heap again and again, and find nothing to free."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if command:
            gc.freeze()
        gc.enable()


@contextmanager
def quick_imports(command: bool = False) -> Iterator[None]:
    """For import statements alone. What they import behaves as usual, and all else is restored afterwards.

    At the start of one of our own commands, `command` also hides all that exists by then from the garbage collector.
    """
    with _without_garbage_collection(command), ExitStack() as restore:
        import torch
        import typeguard
        from typeguard import _suppression

        # typeguard parses and compiles a function's whole file again, for each of some hundred functions.
        typechecked = _decorating_when_called(typeguard.typechecked, lambda: not _suppression.type_checks_suppressed)
        restore.enter_context(patch.object(typeguard, "typechecked", typechecked))
        # Hiding a function from torch's compiler imports the compiler.
        disable = _decorating_when_called(torch.compiler.disable, lambda: "torch._dynamo" in sys.modules)
        restore.enter_context(patch.object(torch.compiler, "disable", disable))
        for module in RARELY_USED:
            restore.enter_context(postponed(module))
        importlib.import_module("espnet_dropdim.espnet.versions")  # it must run before ESPnet's modules are imported
        yield
