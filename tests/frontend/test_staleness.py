"""A launch sees the compile-time values of that moment."""

import dataclasses
import functools
import importlib
import linecache
import sys
import textwrap
import types

import numpy as np
import pytest

import cubejit as cj
from cubejit.frontend import Captures

SCALE = 2


def stored_by(read):
    """A function that launches one kernel which stores what `read` gives."""

    @cj.kernel
    def store(out):
        out[0] = read()

    def launch():
        out = np.zeros(1)
        with cj.device("sim"):
            store[1, 1](out)
        return out[0]

    return launch


def test_a_global_read_by_a_plain_helper(monkeypatch):
    launch = stored_by(lambda: SCALE)
    assert launch() == 2
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert launch() == 5
    monkeypatch.undo()
    assert launch() == 2


def test_a_closure_variable_by_type_and_bits():
    value = 1
    launch = stored_by(lambda: len(repr(value)))
    for value in (1, 1.0, True, 0.0, -0.0, (1, 1.0), (1.0, True), np.float32(1), 1):
        assert launch() == len(repr(value))


class Settings:
    default = 1

    def __init__(self):
        self.inner = types.SimpleNamespace(size=1, table={"a": [1]})
        self.weights = np.zeros(3)

    @property
    def doubled(self):
        return 2 * self.inner.size


@dataclasses.dataclass(slots=True)
class Slotted:
    size: int = 1


def set_default(settings):
    type(settings).default = 7


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda s: s.inner.size, lambda s: setattr(s.inner, "size", 7)),
        (lambda s: s.doubled // 2, lambda s: setattr(s.inner, "size", 7)),
        (lambda s: s.inner.table["a"][0], lambda s: s.inner.table["a"].__setitem__(0, 7)),
        (lambda s: sum(s.inner.table["a"]), lambda s: s.inner.table["a"].append(6)),
        (lambda s: s.inner.table.get("b", 1), lambda s: s.inner.table.update(b=7)),
        (lambda s: s.default, set_default),
        (lambda s: s.default, lambda s: setattr(s, "default", 7)),
        (lambda s: getattr(s.inner, "".join("size")), lambda s: setattr(s.inner, "size", 7)),
        (lambda s: next(iter(vars(s.inner).values())), lambda s: setattr(s.inner, "size", 7)),
    ],
)
def test_attributes_and_items(read, change):
    settings = type("Own", (Settings,), {})()
    launch = stored_by(functools.partial(read, settings))
    assert launch() == 1
    change(settings)
    assert launch() == 7


def test_slots_and_bytes():
    slotted, data = Slotted(), bytearray([1])
    launch = stored_by(lambda: slotted.size * data[0])
    assert launch() == 1
    slotted.size = 3
    assert launch() == 3
    data[0] = 5
    assert launch() == 15


def test_a_redefined_helper_and_a_shadowed_builtin(monkeypatch):
    helper = cj.func(lambda: abs(-1))
    launch = stored_by(lambda: helper())
    assert launch() == 1
    monkeypatch.setitem(globals(), "abs", lambda x: 3)
    assert launch() == 3
    helper = cj.func(lambda: 4)
    assert launch() == 4


def test_what_is_not_read_does_not_count():
    settings = Settings()
    captures = Captures(lambda: settings.inner.size)
    settings.step = settings.inner.other = 1
    assert captures.unchanged()


def test_the_same_lambda_with_equal_captures_is_the_same_value():
    def scaled(by):
        return Captures(lambda x: x * by[0]).fingerprint

    assert scaled([2.0]) == scaled([2.0])
    assert scaled([2.0]) != scaled([2])


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda text: (tmp_path / "edited.py").write_text(textwrap.dedent(text), encoding="utf-8")
    sys.modules.pop("edited", None)


MODULE = """
    from __future__ import annotations
    import cubejit as cj
    SIZE = {size}

    @cj.func
    def helper(x: Undefined) -> Undefined:
        y: Undefined = x + {offset}
        return y

    def plain(x):
        return max(x, {offset})
"""


def test_a_module_that_is_edited_and_then_reloaded(write_module):
    write_module(MODULE.format(size=1, offset=10))
    edited = importlib.import_module("edited")
    write_module("\n\n" + MODULE.format(size=2, offset=200))
    launch = stored_by(lambda: edited.helper(edited.SIZE) + edited.plain(0))
    assert launch() == 21
    importlib.reload(edited)
    assert launch() == 402


@pytest.mark.parametrize(("old", "new"), [(10, 20), (-1, 1000), (1, -1), (0.5, 1.5)])
def test_a_number_that_is_edited_after_the_import_does_not_count(write_module, old, new):
    text = "def plain(x):\n    return x * 3 + abs({})\n"
    write_module(text.format(old))
    edited = importlib.import_module("edited")
    write_module(text.format(new))
    assert stored_by(lambda: edited.plain(1))() == 3 + abs(old)


def test_text_with_no_source_says_what_to_do():
    text, names = "def fill(out):\n    if out[0] == 0:\n        out[0] = 3\n", {}
    exec(compile(text, "<generated>", "exec"), names)
    with pytest.raises(cj.CompileError, match=r"source of fill cannot be found.*linecache"):
        cj.kernel(names["fill"])[1, 1](np.zeros(1))
    linecache.cache["<registered>"] = (len(text), None, text.splitlines(keepends=True), "<registered>")
    exec(compile(text, "<registered>", "exec"), names)
    cj.kernel(names["fill"])[1, 1](out := np.zeros(1))
    assert out[0] == 3


class Options:
    size = 1

    def scale(self):
        return SCALE


@pytest.mark.parametrize(
    ("argument", "read"),
    [
        (Options, lambda given: given.size),
        (Options(), lambda given: given.size),
        (Options(), lambda given: given.scale()),
        (sys.modules[__name__], lambda given: given.SCALE),
    ],
)
def test_what_is_read_through_an_argument(argument, read, monkeypatch):
    @cj.kernel
    def store(out, given: cj.Const, read: cj.Const):
        out[0] = read(given)

    out = np.zeros(1)
    for value in (3, 3, 4, 5):
        monkeypatch.setattr(Options, "size", value)
        monkeypatch.setitem(globals(), "SCALE", value)
        with cj.device("sim"):
            store[1, 1](out, argument, read)
        assert out[0] == value


def test_a_struct_method_that_only_cubejit_calls(monkeypatch):
    @cj.struct
    class Strided:
        shape: tuple

        def source(self, pos):
            return pos * SCALE

        def is_in_bounds(self, pos):
            return True

    @cj.kernel
    def store(x, out, layout):
        out[0] = cj.View(x, layout)[1]

    out = np.zeros(1)
    for value in (3, 3, 4):
        monkeypatch.setitem(globals(), "SCALE", value)
        with cj.device("sim"):
            store[1, 1](np.arange(8.0), out, Strided((2,)))
        assert out[0] == value


def test_a_local_import_and_globals(monkeypatch):
    def imported():
        from some_settings import size

        return size

    module = types.ModuleType("some_settings")
    monkeypatch.setitem(sys.modules, "some_settings", module)
    launches = stored_by(imported), stored_by(lambda: globals()["SCALE"])
    for module.size in (3, 3, 4):
        monkeypatch.setitem(globals(), "SCALE", module.size)
        assert [launch() for launch in launches] == [module.size] * 2


def test_a_dict_may_hold_arrays_that_are_not_read():
    options = {"scale": 2, "weights": np.ones(3)}
    launch = stored_by(lambda: options["scale"])
    for options["scale"] in (3, 3, 4):
        assert launch() == options["scale"]


def test_a_module_of_pytorch_gives_its_settings_but_not_its_tensors():
    import torch

    layer = torch.nn.LayerNorm(4)
    launch = stored_by(lambda: layer.eps)
    for layer.eps in (3, 3, 4):
        assert launch() == layer.eps
    with pytest.raises(cj.CompileError, match="reads an array"):
        stored_by(lambda: layer.weight[0].item())()


def test_a_function_in_a_dataclass_of_the_library_is_followed():
    holder = dataclasses.make_dataclass("Holder", ["function"], frozen=True)
    holder.__module__, scales = "cubejit.ops", [2]
    held = holder(lambda: scales[0])
    launch = stored_by(lambda: held.function())
    for scales[0] in (3, 3, 4):
        assert launch() == scales[0]
