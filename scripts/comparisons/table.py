"""Markdown tables, printed row by row, which keep account of the targets that were missed."""

import statistics
from collections.abc import Sequence

from .session import Session


class Table:
    """Its heading comes with the first row, so one without rows prints nothing."""

    def __init__(
        self, session: Session, title: str, labels: Sequence[str], figures: Sequence[str]
    ) -> None:
        self.session = session
        self.title = title
        alignments = ["--:" if label in ("Bytes", "Peers") else "---" for label in labels]
        self.heading = [
            f"\n### {title}\n",
            line([*labels, *figures, "Met"]),
            f"|{'|'.join([*alignments, *['--:'] * len(figures), '---'])}|",
        ]

    def add(self, labels: Sequence[object], figures: Sequence[object], met: bool) -> None:
        row = line([*labels, *figures, "yes" if met else "no"])
        print(*self.heading, row, sep="\n", flush=True)
        self.heading = []
        self.session.row_count += 1
        if not met:
            self.session.missed.append(f"{self.title}: {' '.join(map(str, labels))}")


def line(cells: Sequence[object]) -> str:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def median_time(microseconds: Sequence[float]) -> str:
    return f"{statistics.median(microseconds):.3f}"


def extremes(values: Sequence[float]) -> str:
    return f"{min(values):.2f}-{max(values):.2f}"
