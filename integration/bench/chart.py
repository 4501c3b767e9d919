"""Draws the comparison with Docker."""

import math
from html import escape

ROW, LEFT, DECADE = 26, 380, 120
TICKS = (0.01, 0.1, 1, 10, 100)


def x_of(ratio: float) -> float:
    return LEFT + DECADE * math.log10(ratio / TICKS[0])


def draw(ratios: dict[str, float]) -> str:
    """A bar for each row, from 1x, on a logarithmic scale."""
    bottom = 40 + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {x_of(TICKS[-1]) + 50:.0f} {bottom + 30}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{x_of(1):.0f}" y="22" text-anchor="middle" font-weight="bold">Times sooner than Docker</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x_of(tick):.0f} 34V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x_of(tick):.0f}" y="{bottom + 18}" text-anchor="middle">{tick:g}x</text>')
    for i, (row, ratio) in enumerate(ratios.items()):
        y, (start, end) = 40 + ROW * i, sorted((x_of(1), x_of(ratio)))
        parts += [
            f'<text x="{LEFT - 12}" y="{y + 14}" text-anchor="end">{escape(row)}</text>',
            f'<path d="M{start:.0f} {y}H{end:.0f}v18H{start:.0f}z" fill="{"#2b6cb0" if ratio >= 1 else "#c05621"}"/>',
            f'<text x="{end + 6:.0f}" y="{y + 14}">{ratio:.2g}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
