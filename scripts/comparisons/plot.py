"""Draws Tagwire and the limit as multiples of OpenUCX's speed, in SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from .session import KIB, MIB

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 170, 720, 64, 50
ROW_HEIGHT, GROUP_GAP = 21, 12
MOST_TICKS = 10
OURS, THEIRS, LIMIT, GRID = "#0b62c4", "#c2570c", "#222222", "#dddddd"


class Point(NamedTuple):
    group: str
    size: int
    ratio: float
    limit: float


def size_name(size: int) -> str:
    unit, name = next(each for each in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size >= each[0])
    return f"{size / unit:g} {name}"


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = LIMIT) -> str:
    place = f'x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def legend() -> Iterator[str]:
    yield line(LEFT, 28, LEFT + 22, 28, OURS, 10) + text(LEFT + 28, 28, "Tagwire")
    yield line(LEFT + 120, 20, LEFT + 120, 36, THEIRS, 2) + text(LEFT + 128, 28, "OpenUCX")
    yield line(LEFT + 230, 20, LEFT + 230, 36, LIMIT, 3)
    yield text(LEFT + 238, 28, "The limit: no library at all")


def draw(points: Sequence[Point]) -> str:
    values = [1.0, *(value for point in points for value in (point.ratio, point.limit))]
    lowest, highest = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values) * 1.2))

    def x_of(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(value) - lowest) / (highest - lowest)

    marks = []
    y, group = TOP - GROUP_GAP - ROW_HEIGHT, None
    for point in points:
        y += ROW_HEIGHT
        if point.group != group:
            y, group = y + GROUP_GAP, point.group
            marks.append(text(14, y, group))
        marks.append(text(LEFT - 10, y, size_name(point.size), "end"))
        marks.append(line(x_of(1), y, x_of(point.ratio), y, OURS, 10))
        marks.append(line(x_of(point.limit), y - 8, x_of(point.limit), y + 8, LIMIT, 3))
        end = x_of(max(point.ratio, point.limit, 1))
        marks.append(text(end + 8, y, f"{point.ratio:.2f}", colour=OURS))
    top, bottom = TOP - 14, y + 14
    axes = []
    for power in range(lowest, highest + 1, (highest - lowest) // MOST_TICKS + 1):
        x = x_of(2.0**power)
        axes.append(line(x, top, x, bottom, GRID, 1))
        axes.append(text(x, bottom + 10, f"{2.0**power:.4g}", "middle"))
    caption = "Speed as a multiple of OpenUCX's (logarithmic)"
    height = bottom + BOTTOM
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">',
        f"<title>{caption}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        *legend(),
        *axes,
        *marks,
        line(x_of(1), top, x_of(1), bottom, THEIRS, 2),
        text((LEFT + RIGHT) / 2, bottom + 32, caption, "middle"),
        "</svg>\n",
    ]
    return "\n".join(parts)
