"""Draws a bar for each family's mean ratio and a dot for each of its cases, in SVG.

The cases of a lone family get a bar each.
"""

import statistics
from html import escape

from results import Result, grouped, microseconds, settings, summary

ROW, TOP = 34, 94
LETTER, BARS_WIDTH = 7, 400
# The axis ends here, so that one outlier does not squash the rest.
MAX_RATIO = 2.0
INK, FAINT, BAR, WIN, LOSS = "#1f2328", "#59636e", "#c8dcfa", "#1f6feb", "#bc4c00"


def text(x: float, y: float, words: str, style: str = f'fill="{INK}"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def dot(x: float, y: float, result: Result) -> str:
    colour = WIN if result.ratio <= 1 else LOSS
    title = escape(f"{result.workload}: {result.ratio:.2f}")
    style = f'fill="{colour}" fill-opacity="0.75"'
    if result.ratio > MAX_RATIO:
        return f'<path d="M{x:.1f} {y - 6:.1f}l9 6l-9 6z" {style}><title>{title}</title></path>'
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" {style}><title>{title}</title></circle>'


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def remark(cases: list[Result]) -> str:
    worst = max(cases, key=lambda result: result.ratio)
    if len(cases) == 1:
        return f"{microseconds(worst.kernweave_us)} against {microseconds(worst.best_peer_us)}"
    return f"worst: {worst.workload}, {worst.ratio:.2f}"


def chart(results: list[Result]) -> str:
    rows, legend = grouped(results, lambda result: result.family), "Shorter is faster."
    if len(rows) == 1:
        rows = grouped(results, lambda result: result.workload)
    else:
        legend += " A bar is a family's mean, and a dot one case."
    greatest = max(1.0, *(result.ratio for result in results))
    if greatest > MAX_RATIO:
        legend += f" An arrow is a case beyond {MAX_RATIO:g}."
    left, scale = 46 + LETTER * max(map(len, rows)), BARS_WIDTH / min(greatest, MAX_RATIO)
    bottom, par, right = TOP + ROW * len(rows), left + scale, left + BARS_WIDTH
    remarks_end = right + 64 + LETTER * max(len(remark(cases)) for cases in rows.values())
    page_width = 16 + max(remarks_end, 16 + LETTER * len(settings(results)))
    faint = f'fill="{FAINT}"'

    def length(ratio: float) -> float:
        return min(ratio, MAX_RATIO) * scale

    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{page_width}" '
            f'height="{bottom + 40}" font-family="sans-serif" font-size="13" role="img">'
        ),
        f"<title>{escape(summary(results))}</title>",
        # A background of its own keeps it legible on a dark page.
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        text(16, 26, "Kernweave's time over the best peer's", f'fill="{INK}" font-size="16"'),
        text(16, 46, settings(results), faint),
        text(16, 64, legend, faint),
        text(par, TOP - 8, "peer", f'{faint} text-anchor="middle"'),
    ]
    for row, name in enumerate(sorted(rows, key=lambda name: mean_ratio(rows[name]))):
        y, cases = TOP + ROW * (row + 0.5), rows[name]
        width = length(mean_ratio(cases))
        parts += [
            text(left - 8, y + 4, name, f'fill="{INK}" text-anchor="end"'),
            f'<rect x="{left}" y="{y - 11}" width="{width:.1f}" height="22" fill="{BAR}"/>',
            *(dot(left + length(case.ratio), y, case) for case in cases),
            text(right + 16, y + 4, f"{mean_ratio(cases):.2f}"),
            text(right + 64, y + 4, remark(cases), faint),
        ]
    parts += [
        f'<path d="M{par:.1f} {TOP - 2}V{bottom + 2}" stroke="{INK}" stroke-dasharray="4 3"/>',
        text(16, bottom + 26, summary(results)),
        "</svg>\n",
    ]
    return "\n".join(parts)
