"""`print` and `assert` in kernels say what Python would."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj

AWKWARD = ['"); } // */ \\', "%s %n %d 100%", "{} {0} {x!r} }{", "two\nlines\t\r", "nul\0 é 数 🙂", "'''", ""]


def test_print_formats_as_python_does(device, capsys):
    def report(whole, real, half, n, scale):
        for k in range(len(whole)):
            print(k, whole[k], real[k], half[k], whole[k] < 0, sep="|", end=";\n")
            print(f"{whole[k]:>+8,d} {whole[k] & 255:#04x} {real[k]:9.3f} {real[k]:.2e} {half[k]!s} {k=}")
        print("n is %s" % (n,), "and {:05d}".format(n), "or " + str(n), (n, 1), scale, None)  # noqa: UP031, UP032
        print()

    whole, real = np.array([-(2**63), 0, 12345], np.int64), np.array([0.1, -np.inf, np.nan], np.float32)
    arguments = whole, real, np.array([0.1, 650, -0.0], np.float16), -42, np.uint64(2**64 - 1)
    report(*arguments)
    expected = capsys.readouterr().out
    cj.kernel(report)[1, 1](*arguments)
    assert capsys.readouterr().out == expected


def test_each_unit_prints_whole_lines_in_its_own_order(device, capsys):
    @cj.kernel
    def chatter(x):
        i = cj.ABSOLUTE_POS
        if i % 3 == 0:
            for k in range(i % 4):
                print(i, k, x[i] + k)

    chatter[3, 40](cj.vectorized(np.arange(240, dtype=np.int32), 2))
    lines = sorted(capsys.readouterr().out.splitlines(), key=lambda line: int(line.split()[0]))
    assert lines == [f"{i} {k} [{2 * i + k} {2 * i + k + 1}]" for i in range(0, 120, 3) for k in range(i % 4)]


def test_text_stays_text(device, capsys):
    @cj.kernel
    def quote(n):
        for k, text in enumerate(AWKWARD):
            print(text, f"{text}{n}{text}")
            assert n != k, f"{text}{n}{text}"

    for k, text in enumerate(AWKWARD):
        with complaint(cj.KernelError, f"An assertion failed: {text}{k}{text}", at="assert n != k"):
            quote[1, 1](k)
            device.sync()
        assert capsys.readouterr().out == "".join(f"{each} {each}{k}{each}\n" for each in AWKWARD)
    assert "%n" not in quote[1, 1].compile(0, target="cuda:sm_90").source


@cj.func
def checked_root(x):
    assert x >= 0, f"{x:.1f} has no root, in unit {cj.ABSOLUTE_POS}"
    return cj.sqrt(x)


@pytest.mark.parametrize("checked", [True, False])
def test_a_failed_assert_names_its_line_and_the_units_go_on(device, checked):
    @cj.kernel(checked=checked)
    def roots(x, out):
        out[cj.ABSOLUTE_POS] = checked_root(x[cj.ABSOLUTE_POS])
        assert len(x) == len(out)

    x, out = np.full(100, 4.0), np.zeros(100)
    x[77] = -2.25
    with complaint(cj.KernelError, "-2.2 has no root, in unit 77", at="assert x >= 0"):
        roots.over(100)(x, out)
    np.testing.assert_array_equal(out, np.where(x > 0, 2, np.nan))
    with complaint(cj.KernelError, "An assertion failed.", at="assert len(x)"):
        roots.over(50)(x[:50], out)
    roots.over(50)(x[:50], out[:50])


def test_mistakes_name_the_line():
    @cj.kernel
    def never_true(x):
        assert x.ndim == 2, f"{x.ndim} axes"

    @cj.kernel
    def wrong_format(x):
        print(f"{x[0]:d}")

    with complaint(cj.CompileError, "An assertion failed: 1 axes", at="assert x.ndim"):
        never_true[1, 1](np.zeros(1))
    with complaint(cj.CompileError, "Unknown format code 'd'", at="print"):
        wrong_format[1, 1](np.zeros(1))
