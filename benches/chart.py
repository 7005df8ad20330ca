"""Draws a bar for each family's mean ratio and a dot for each of its cases, in SVG."""

import statistics
from html import escape

from results import Result, grouped, settings, summary

ROW, TOP = 34, 76
LETTER, BARS_WIDTH, WORDS_WIDTH = 7, 400, 290
INK, FAINT, BAR, WIN, LOSS = "#1f2328", "#59636e", "#c8dcfa", "#1f6feb", "#bc4c00"


def text(x: float, y: float, words: str, style: str = f'fill="{INK}"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def dot(x: float, y: float, result: Result) -> str:
    colour = WIN if result.ratio <= 1 else LOSS
    title = escape(f"{result.workload}: {result.ratio:.2f}")
    style = f'r="4.5" fill="{colour}" fill-opacity="0.75"'
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" {style}><title>{title}</title></circle>'


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def chart(results: list[Result]) -> str:
    families = sorted(grouped(results, lambda result: result.family).values(), key=mean_ratio)
    left = 46 + LETTER * max(len(result.family) for result in results)
    scale = BARS_WIDTH / max(1.0, *(result.ratio for result in results))
    bottom, par, right = TOP + ROW * len(families), left + scale, left + BARS_WIDTH
    faint = f'fill="{FAINT}"'
    legend = "Shorter is faster. A bar is a family's mean, and a dot one case."
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + WORDS_WIDTH}" '
            f'height="{bottom + 40}" font-family="sans-serif" font-size="13" role="img">'
        ),
        f"<title>{escape(summary(results))}</title>",
        # A background of its own keeps it legible on a dark page.
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        text(16, 26, "Kernweave's time over the best peer's", f'fill="{INK}" font-size="16"'),
        text(16, 46, f"{settings(results)}. {legend}", faint),
        text(par, TOP - 8, "peer", f'{faint} text-anchor="middle"'),
    ]
    for row, cases in enumerate(families):
        y, worst = TOP + ROW * (row + 0.5), max(cases, key=lambda result: result.ratio)
        width = mean_ratio(cases) * scale
        parts += [
            text(left - 8, y + 4, worst.family, f'fill="{INK}" text-anchor="end"'),
            f'<rect x="{left}" y="{y - 11}" width="{width:.1f}" height="22" fill="{BAR}"/>',
            *(dot(left + case.ratio * scale, y, case) for case in cases),
            text(right + 16, y + 4, f"{mean_ratio(cases):.2f}"),
            text(right + 58, y + 4, f"worst: {worst.workload}, {worst.ratio:.2f}", faint),
        ]
    parts += [
        f'<path d="M{par:.1f} {TOP - 2}V{bottom + 2}" stroke="{INK}" stroke-dasharray="4 3"/>',
        text(16, bottom + 26, summary(results)),
        "</svg>\n",
    ]
    return "\n".join(parts)
