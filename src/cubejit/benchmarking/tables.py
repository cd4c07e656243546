"""A run's results as text."""

from collections.abc import Iterator

from rich.table import Column, Table
from rich.text import Text

from cubejit.benchmarking.clocks import duration
from cubejit.benchmarking.results import (
    BEST,
    Result,
    Run,
    coverage,
    grouped,
    is_loss,
    mean_leads,
    peers_of,
    summary,
)

PLAIN_HEADING = "lead over each peer | our us, the best peer's us | our time over the floor | row"


def setting(run: Run) -> str:
    return f"{run.hardware}; " + ", ".join(f"{name} {version}" for name, version in run.versions.items())


def plain_row(result: Result) -> str:
    if not (best := result.duel()):
        return (
            f"FAILED {result.label}: {result.error}" if result.error else f"no peer computes {result.label}"
        )
    leads = " ".join(f"{duel.lead:5.2f}x {peer}" for peer, duel in result.duels.items())
    times = f"{best.ours * 1e6:6.1f} {best.theirs * 1e6:6.1f}"
    return f"{leads} {times} {_over_floor(result) or '-':>4} {result.label}"


def plain_means(run: Run) -> Iterator[str]:
    for title, results in grouped(run.results, lambda result: result.table).items():
        families = grouped(results, lambda result: result.family)
        for name, rows in ((families if len(families) > 1 else {}) | {"all": results}).items():
            if leads := [duel.lead for row in rows if (duel := row.duel())]:
                yield f"{title}, {name}: {summary(rows)}; {coverage(rows)}, the least {min(leads):.2f}x"


def tables(run: Run) -> Iterator[Table]:
    shown = [result for result in run.results if not result.has_no_peer]
    for title, results in grouped(shown, lambda result: result.table).items():
        peers = peers_of(results)
        names = "cubejit", *peers, *[BEST] * (len(peers) > 1), "Over floor"
        figures = (Column(name, justify="right", no_wrap=True) for name in names)
        table = Table("Row", *figures, title=Text(title), caption=Text(setting(run)))
        families = grouped(results, lambda result: result.family)
        for name, rows in families.items():
            for result in rows:
                table.add_row(*_cells(result, peers))
            _add_means(table, name, rows, names)
        if len(families) > 1:
            _add_means(table, "all", results, names)
        yield table


def _cells(result: Result, peers: list[str]) -> Iterator[Text | str]:
    if not (best := result.duel()):
        yield Text.assemble(f"{result.label}: ", (f"{result.error}", "red"))
        return
    yield Text(result.label)
    yield duration(best.ours)
    for duel in map(result.duel, peers):
        yield Text.assemble(f"{duration(duel.theirs)} ", _lead(duel.lead)) if duel else ""
    if len(peers) > 1:
        yield _lead(best.lead)
    yield _over_floor(result)


def _add_means(table: Table, name: str, results: list[Result], columns: tuple[str, ...]) -> None:
    means = mean_leads(results)
    cells = (_lead(means[column]) if column in means else "" for column in columns)
    table.add_row(
        Text(f"{name}: geometric mean of {coverage(results)}"), *cells, style="bold", end_section=True
    )


def _lead(lead: float) -> Text:
    return Text(f"{lead:5.2f}x", "yellow" if is_loss(lead) else "green")


def _over_floor(result: Result) -> str:
    best = result.duel()
    return f"{best.ours / result.floor:.2f}" if best and result.floor else ""
