"""`cubejit bench`: its rows, its checks, its processes and its reports."""

import inspect
import itertools
import json
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import cubejit as cj
from cubejit import workloads
from cubejit.benchmarking import arrays, bench, chart, plan
from cubejit.benchmarking.crew import Crew
from cubejit.benchmarking.results import Duel, Result, Run
from cubejit.cli import app
from cubejit.workloads.conv import Layer
from cubejit.workloads.matmul import Product
from cubejit.workloads.scans import Cumsum


def cubejit(*args):
    return CliRunner().invoke(app, ["bench", *map(str, args)], catch_exceptions=False)


@pytest.fixture
def untimed(monkeypatch):
    """Calls each rival once more instead of timing it."""
    monkeypatch.setattr(
        bench, "best_times", lambda rivals, **_: {name: (call(), 1.0)[1] for name, call in rivals.items()}
    )


def test_the_headline_table_has_every_row_once():
    jobs = plan.choose_jobs((), (), 0, 0, (), large=True)
    assert len({str(job.row) for job in jobs}) == len(jobs) == 51


@pytest.mark.parametrize("name", workloads.families())
def test_rows_have_labels_of_their_own_and_can_travel(name):
    for rows in workloads.family(name).TABLES.values():
        assert len({*map(str, rows)}) == len(rows)
        assert pickle.loads(pickle.dumps(rows)) == rows


@pytest.mark.parametrize("large", [False, True])
def test_random_rows_follow_the_seed_and_are_shared_among_the_families(large):
    first, again, other = (plan.choose_jobs((), (), 70, seed, (), large) for seed in (1, 1, 2))
    assert len(first) == 70
    assert first == again != other
    assert {job.family for job in first} == {*workloads.families()}


@pytest.mark.parametrize("name", workloads.families())
def test_a_small_row_of_each_family_agrees_with_its_peers(name, untimed):
    job = plan.choose_jobs([name], ["small"], 0, 0, (), large=False)[0]
    result = bench.Bench("cpu", ["torch", "numpy"]).measure(job, 1e9)
    assert result.error is None
    assert "PyTorch" in result.duels


@pytest.mark.parametrize("gradient", ["", "input", "weight"])
def test_a_layers_floor_counts_its_products(gradient, untimed, monkeypatch):
    monkeypatch.setitem(bench._ARITHMETIC, "cpu", {4: 1 / cj.device("cpu").target.processors})
    row = Layer(2, 4, 6, (9, 7), 3, 2, groups=2, dtype=cj.f32, gradient=gradient)
    result = bench.Bench("cpu", ["torch"]).measure(plan.Job("cpu", "conv", row), 1e9)
    assert (result.error, result.floor) == (None, pytest.approx(2 * (2 * 6 * 5 * 4) * (2 * 3 * 3)))


def test_on_webgpu_the_peers_stay_on_the_host(webgpu):
    job = plan.Job("cpu", "matmul", Product(5, 6, 7, cj.f32, "FC"))
    with cj.profile() as profile:
        bench.Bench("wgpu", ["numpy"]).compile(job)
    assert {kernel.device for kernel in profile.kernels()} == {"wgpu"}
    assert [*bench.Bench("wgpu", ["numpy"]).measure(job, 1e9).duels] == ["NumPy"]
    (job, *_) = plan.choose_jobs(["random"], ["small"], 0, 0, (), large=False)  # it computes on our result
    assert bench.Bench("wgpu", ["numpy"]).measure(job, 1e9).duels


@pytest.mark.parametrize("with_torch", [False, True])
def test_inputs_keep_their_order_in_memory_wherever_they_go(with_torch):
    x = arrays.Inputs(pytest.importorskip("torch") if with_torch else None).normal(
        (2, 3, 4), cj.bf16, (1, 2, 0)
    )
    host, moved = arrays.as_numpy(x), arrays.on_device(x, cj.device("cpu"))
    assert (host.shape, host.strides, host.dtype) == ((2, 3, 4), (2, 16, 4), cj.bf16.dtype)
    assert moved.strides == host.strides
    np.testing.assert_array_equal(moved.numpy(), host)


def test_a_quantised_input_moves_with_its_arrays(webgpu):
    q = cj.ops.quantize(arrays.Inputs().normal((4, 64), cj.f32), "i4", block=32).T
    moved = cj.ops.dequantize(arrays.on_device(q, cj.device("wgpu")))
    assert moved.device.name == "wgpu"
    np.testing.assert_array_equal(moved.numpy(), cj.ops.dequantize(q))


def test_results_may_differ_only_by_rounding(monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE", 300_000)
    x = np.random.default_rng(0).standard_normal(1 << 20).astype(np.float32)
    x[0] = -np.inf

    def changed(by):
        return np.concatenate([x[:-1], x[-1:] + np.float32(by)])

    assert arrays.difference(x * np.float32(1 + 1e-6), x, None) is None
    assert arrays.difference((x, x), (x, x.astype(np.float16)), None) is None
    for wrong in changed(0.01), changed(np.nan), changed(np.inf), x * np.float32(1.001), x[None], 0 * x[1:]:
        assert arrays.difference(wrong, x, None)
    assert arrays.difference(np.array([10**9]), np.array([10**9 + 1]), None)
    assert arrays.difference(np.ones(2), np.zeros(2), 0.5)
    assert arrays.difference(x * np.float32(1 + 1e-6), x, tolerance=0)
    assert arrays.difference(x[:0], x[:0], None) is None


class Changed(NamedTuple):
    """A row whose result is zeros from some call on."""

    row: workloads.Row
    right_calls: int

    def case(self, arrays):
        case, calls = self.row.case(arrays), itertools.count()
        return replace(case, ours=lambda *inputs: case.ours(*inputs) * (next(calls) < self.right_calls))


@pytest.mark.parametrize("row", [Product(8, 8, 8, cj.f32), Cumsum((100,), dtype=cj.bf16)], ids=str)
@pytest.mark.parametrize("right_calls", [0, 1, 99])
def test_the_first_call_and_a_warm_one_are_checked(row, right_calls, untimed):
    result = bench.Bench("cpu", ["torch"]).measure(plan.Job("cpu", "any", Changed(row, right_calls)), 1e9)
    assert (result.error is None) == (right_calls == 99)


def test_a_floor_counts_only_the_input_that_a_filter_touches():
    assert Layer(2, 4, 6, (8, 8), 3, 2, fused=True).nbytes == 2 * (2 * 4 * 64 + 2 * 6 * 16 + 6 * 4 * 9 + 6)
    assert Layer(2, 4, 6, (8, 8), 1, 2).nbytes == 2 * (2 * 4 * 16 + 2 * 6 * 16 + 6 * 4)
    assert Layer(2, 4, 6, (8, 8), 1, 2, gradient="input").nbytes == 2 * (2 * 4 * 64 + 2 * 6 * 16 + 6 * 4)


@dataclass(frozen=True)
class Faulty:
    fault: str

    def __str__(self):
        return self.fault

    def case(self, arrays):
        ours = {"wrong": np.negative, "raises": np.linalg.inv, "dies": lambda x: os._exit(7)}
        peer = None if self.fault == "alone" else np.abs
        return workloads.Case((arrays.normal((9,), cj.f32),), ours.get(self.fault, np.abs), None, peer)


def test_a_plain_install_runs_beside_numpy_and_outlives_rows_that_fail(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    (tmp_path / "faulty.py").write_text(
        "import os, numpy as np, cubejit as cj\nfrom dataclasses import dataclass\n"
        f"from cubejit import workloads\n{inspect.getsource(Faulty)}"
    )
    script = """
import faulty
from cubejit.cli import app
from cubejit.workloads import matmul
matmul.TABLES["cpu"] = [*map(faulty.Faulty, ["wrong", "raises", "dies", "alone"]), matmul.TABLES["small"][0]]
app("bench matmul --device cpu --processes 2 --plain --json run.json --chart run.svg".split())
"""
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": path, "CUBEJIT_THREADS": "1"}
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr.splitlines()[-1]) == (1, "cubejit: 3 of 5 rows failed")
    assert "1 of 5 rows are left out" in ended.stderr
    run = Run.load(tmp_path / "run.json")
    wrong, raises, dies, alone, product = run.results
    assert wrong.error.startswith("differs from NumPy")
    assert raises.error.startswith("LinAlgError")
    assert dies.error == "its process ended with status 7"
    assert (alone.error, alone.duels) == (None, {})
    assert f"cpu, all: {product.duels['NumPy'].lead:.2f}x NumPy; 1 of 5 rows" in ended.stdout
    assert run.versions == {"cubejit": cj.__version__, "NumPy": np.__version__}
    assert (tmp_path / "run.svg").read_text("utf-8").count(">failed<") == 3
    assert "Geometric mean of 1 of 4 rows" in (tmp_path / "run.svg").read_text("utf-8")


@pytest.fixture
def saved(tmp_path):
    results = [
        Result(
            "headline", "a", "[red]<fast>", {"PyTorch": Duel(1e-3, 8e-3), "NumPy": Duel(1e-3, 16e-3)}, 5e-4
        ),
        Result("headline", "b", "slow", {"PyTorch": Duel(2e-3, 1e-3), "NumPy": Duel(4e-3, 1e-3)}),
        Result("random", "b", "other", {"PyTorch": Duel(1, 3)}),
    ]
    Run("A chip", {"cubejit": "0.1"}, results).save(tmp_path / "run.json")
    return tmp_path / "run.json"


def test_tables_have_geometric_means(saved):
    plain = cubejit("--load", saved, "--plain").stdout.splitlines()
    assert " 8.00x PyTorch 16.00x NumPy 1000.0 8000.0 2.00 [red]<fast>" in plain
    assert "headline, all: 2.00x PyTorch, 2.00x NumPy, 1.41x best; 2 rows, the least 0.25x" in plain
    lines = [line.replace("│", " ").split() for line in cubejit("--load", saved).stdout.splitlines()]
    assert ["[red]<fast>", "1", "ms", "8", "ms", "8.00x", "16", "ms", "16.00x", "8.00x", "2.00"] in lines
    assert ["all:", "geometric", "mean", "of", "2", "rows", "2.00x", "2.00x", "1.41x"] in lines


def test_the_chart_has_a_bar_from_1x_to_each_lead_of_the_first_table(saved, tmp_path):
    assert cubejit("--load", saved, "--chart", tmp_path / "chart.svg").exit_code == 0
    parts = [*ElementTree.parse(tmp_path / "chart.svg").getroot()]
    x_of = {part.text: float(part.get("x")) for part in parts if part.tag.endswith("text")}
    bars = {
        part.get("class"): (float(part.get("x")), float(part.get("x")) + float(part.get("width")))
        for part in parts
        if part.get("class") in ("win", "loss")
    }
    assert bars["win"] == pytest.approx((x_of["1x"], x_of["8x"]), abs=0.2)
    assert bars["loss"][1] == pytest.approx(x_of["1x"], abs=0.2)
    assert bars["loss"][1] - bars["loss"][0] == pytest.approx(x_of["4x"] - x_of["1x"], abs=0.2)
    assert "[red]<fast>" in x_of and "other" not in x_of


def test_the_headline_chart_fits_a_screen_with_every_row_and_both_leads():
    duels = {"PyTorch": Duel(1, 7), "torch.compile": Duel(1, 0.9)}
    jobs = plan.choose_jobs((), (), 0, 0, (), large=True)
    svg = chart.draw(Run("A chip", {}, [Result(job.table, job.family, str(job.row), duels) for job in jobs]))
    root = ElementTree.fromstring(svg)
    texts = [[*part.itertext()] for part in root if part.tag.endswith("text")]
    assert texts.count(["0.90x", "7.0x"]) == 51
    assert "…" not in svg and int(root.get("viewBox").split()[3]) < 700


def test_a_heading_takes_only_whole_words_that_every_label_has():
    labels = "8, order (1, a, 0), f32", "8, order (0, a, 1), f32"
    svg = chart.draw(Run("", {}, [Result("t", "f", label, {"NumPy": Duel(1, 2)}) for label in labels]))
    assert ">all f32<" in svg and ">8, order (1, a, 0)<" in svg


def test_a_saved_run_is_narrowed_by_the_same_options(saved, tmp_path):
    def labels(*options):
        lines = cubejit("--load", saved, "--plain", *options).stdout.splitlines()
        return [line.split()[-1] for line in lines if line.startswith(" ")]

    assert labels("b") == ["slow", "other"]
    assert labels("-k", "fast") == ["[red]<fast>"]
    assert labels("-t", "random", "--chart", tmp_path / "chart.svg") == ["other"]
    assert ">other<" in (tmp_path / "chart.svg").read_text("utf-8")


@pytest.mark.parametrize("ended", [0, 1])
def test_ctrl_c_shows_the_rows_that_have_ended_and_spares_an_earlier_file_until_one_has(
    saved, monkeypatch, ended
):
    def measure(self):
        yield from [Result("cpu", "matmul", "new", {"NumPy": Duel(1, 5)})] * ended
        raise KeyboardInterrupt

    for name, method in {
        "__init__": lambda self, *_: setattr(self, "_workers", []),
        "measure": measure,
    }.items():
        monkeypatch.setattr(Crew, name, method)
    monkeypatch.setattr(Crew, "versions", lambda self: {})
    monkeypatch.setattr(Crew, "compile", lambda self: [None])
    monkeypatch.setattr(sys.modules["cubejit.cli.bench"], "_QUIET_SECONDS", 0)
    monkeypatch.setattr(os, "getloadavg", lambda: (1000 * ended, 0, 0), raising=False)
    result = cubejit("matmul", "--device", "cpu", "--json", saved)
    assert ("The machine is busy" in result.stderr) == bool(ended)
    assert result.exit_code and "Compiling: 1 of" in result.stderr
    assert ("5.00x" in result.stdout) == bool(ended)
    assert len(Run.load(saved).results) == (1 if ended else 3)


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda text: text[:-9], "is not a file from"),
        (lambda text: "[" * 60000, "is not a file from"),
        (lambda text: text.replace("0.008", "0"), "0 is no time"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "has format 2"),
    ],
)
def test_a_bad_file_is_a_message(saved, change, reason):
    saved.write_text(change(saved.read_text()))
    assert reason in cubejit("--load", saved).stderr


@pytest.mark.parametrize(
    "arguments, reason",
    [
        ("gemm", "there is no family 'gemm'; choose from: attention, conv"),
        ("matmul --table big", "there is no table 'big'; choose from: cpu"),
        ("--peer jax", "there is no peer 'jax'"),
        ("-k nothing", "no row"),
        ("--json .", ". is a folder, a pipe or a device"),
        ("--json program.py", "a name that ends in .json"),
        ("--chart chart.png", "a name that ends in .svg"),
        ("--chart missing/chart.svg", "there is no folder"),
        ("--load run.json --json run.json", "--load runs nothing"),
        ("--device sim", "the simulator's times say nothing"),
    ],
)
def test_a_bad_choice_is_a_message(arguments, reason):
    result = cubejit(*arguments.split())
    assert result.exit_code == 1
    assert reason in result.stderr
