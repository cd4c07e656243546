"""What a run has measured, and its file."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import cubejit as cj
from cubejit.device import files

FORMAT = 1
BEST = "best"  # stands for the peer over which a row's lead is least


class Duel(NamedTuple):
    """Seconds per call, on the same arrays."""

    ours: float
    theirs: float

    @property
    def lead(self) -> float:
        return self.theirs / self.ours


@dataclass(frozen=True)
class Result:
    """A row that failed has an error, and one that no peer can compute has no duels either."""

    table: str
    family: str
    label: str
    duels: dict[str, Duel] = field(default_factory=dict)  # by peer
    floor: float | None = None  # the seconds that the memory or the arithmetic alone would take
    error: str | None = None

    @property
    def has_no_peer(self) -> bool:
        return not self.duels and not self.error

    def duel(self, peer: str = BEST) -> Duel | None:
        if peer == BEST:
            return min(self.duels.values(), key=lambda duel: duel.lead, default=None)
        return self.duels.get(peer)


@dataclass(frozen=True)
class Run:
    hardware: str
    versions: dict[str, str]
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        with files.saving(path) as partial:
            partial.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] != FORMAT:
                raise cj.Error(
                    f"{path} has format {saved['format']!r}, but this cubejit reads format {FORMAT}"
                )
            return cls(str(saved["hardware"]), dict(saved["versions"]), [*map(_loaded, saved["results"])])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise cj.Error(f"{path} is not a file from `cubejit bench --json`: {error!r}") from error


def _loaded(row: dict[str, Any]) -> Result:
    duels = {peer: Duel(*map(_seconds, times)) for peer, times in row["duels"].items()}
    names = str(row["table"]), str(row["family"]), str(row["label"])
    return Result(*names, duels, row["floor"] and _seconds(row["floor"]), row["error"] and str(row["error"]))


def _seconds(number: float) -> float:
    if not 1e-15 < number < 1e15:
        raise ValueError(f"{number} is no time")
    return number


def is_loss(lead: float) -> bool:
    """As it is printed."""
    return round(lead, 2) < 1


def grouped(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def peers_of(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(peer for result in results for peer in result.duels))


def mean_leads(results: list[Result]) -> dict[str, float]:
    """Geometric means over each peer and, if there are several, over the best of each row."""
    peers = peers_of(results)
    return {
        peer: statistics.geometric_mean(duel.lead for result in results if (duel := result.duel(peer)))
        for peer in peers + [BEST] * (len(peers) > 1)
    }


def coverage(results: list[Result]) -> str:
    """The rows that the means are of."""
    timed = sum(bool(result.duels) for result in results)
    return f"{timed} of " * (timed < len(results)) + f"{len(results)} row" + "s" * (len(results) != 1)


def summary(results: list[Result]) -> str:
    return ", ".join(f"{lead:.2f}x {peer}" for peer, lead in mean_leads(results).items())
