"""The chart and the tables of the performance page."""
import math
import re
from pathlib import Path

from comparison import LABELS as FIELDS, Comparison, figure
from group import Failure
from workloads import WORKLOADS

PEER_NAMES = {"erlang": "Erlang", "caf": "CAF", "nats": "NATS", "redis": "Redis", "zmq": "libzmq"}
WIDTH, LABELS, ROW, TOP = 760, 270, 20, 50
LEFT_DOUBLINGS, RIGHT_DOUBLINGS = 3, 6
DOUBLING = (WIDTH - LABELS) // (LEFT_DOUBLINGS + RIGHT_DOUBLINGS)
PARITY = LABELS + LEFT_DOUBLINGS * DOUBLING
WIN, LOSS = "#1a7f64", "#c2410c"


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(y: int, label: str, advantage: float) -> list[str]:
    doublings = min(max(math.log2(advantage), -LEFT_DOUBLINGS), RIGHT_DOUBLINGS - 1)
    left, right = sorted((PARITY, PARITY + doublings * DOUBLING))
    return [text(LABELS - 10, y + 14, "end", label),
            f'<rect x="{left:.0f}" y="{y + 3}" width="{max(right - left, 1):.0f}" height="14"'
            f' fill="{WIN if advantage >= 1 else LOSS}"/>',
            text(right + 5, y + 14, "start", f"{advantage:.2g}×" if advantage < 10
                 else f"{advantage:.0f}×")]


def chart(comparisons: list[Comparison]) -> str:
    """How many times better than its rival Busker is in each, on a logarithmic scale."""
    rows = [(f"{found.name}{'' if field == 'value' else f' {field}'}"
             f" / {PEER_NAMES[str(found.rival)]}", advantage)
            for found in comparisons for field, advantage in found.advantages.items()]
    height = TOP + ROW * len(rows) + 10
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
             ' font-family="sans-serif" font-size="13" fill="#1f2328">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(PARITY - 8, 20, "end", "← the peer is better"),
             text(PARITY + 8, 20, "start", "Busker is better →")]
    for doublings in range(1 - LEFT_DOUBLINGS, RIGHT_DOUBLINGS):
        x = PARITY + doublings * DOUBLING
        parts += [f'<path d="M{x} {TOP - 4}V{height - 6}"'
                  f' stroke="{"#d8dee4" if doublings else "#57606a"}"/>',
                  text(x, TOP - 8, "middle", f"{2 ** doublings:g}×")]
    for i, (label, advantage) in enumerate(rows):
        parts += bar(TOP + i * ROW, label, advantage)
    return "\n".join([*parts, "</svg>\n"])


def figures(found: Comparison, peer: str) -> str:
    extras = found.extras(peer)
    notes = [pattern.format(figure(extras[field]))
             for field, pattern in (("p99", "p99 {}"), ("cpu", "CPU {}%")) if field in extras]
    return figure(found.median(peer)) + (f" ({', '.join(notes)})" if notes else "")


def in_words(advantage: float) -> str:
    times = max(advantage, 1 / advantage)
    if times < 1.05:
        return "level"
    size = f"{times:.1f}×" if times < 9.95 else f"{times:.0f}×"
    return f"{size} better" if advantage > 1 else f"**{size} worse**"


def measured_cells(found: Comparison) -> str:
    peers = "; ".join(f"{PEER_NAMES.get(peer, peer)} {figures(found, peer)}"
                      for peer in sorted(found.runs, key=lambda peer: peer != found.rival)
                      if peer != "busker")
    unit = WORKLOADS[found.name].unit.replace("us", "µs")
    verdict = ", ".join(FIELDS[field] + in_words(advantage)
                        for field, advantage in found.advantages.items())
    return f"{unit} | {figures(found, 'busker')} | {peers} | {verdict} |"


def update_page(page: Path, comparisons: list[Comparison]) -> None:
    """Replaces the last four cells of each workload's row, and the chart beside the page."""
    content = page.read_text()
    for found in comparisons:
        row = re.search(rf"^(\| `{found.name}` \|[^|\n]*\| )([^|\n]*\|){{4}}$", content, re.M)
        if not row:
            raise Failure(f"{page} has no row for {found.name}")
        content = content.replace(row[0], row[1] + measured_cells(found))
    page.write_text(content)
    page.with_suffix(".svg").write_text(chart(comparisons))
