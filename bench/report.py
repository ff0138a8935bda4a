"""Keeps results in results.json, and writes their tables and chart into docs/performance.md. Run it to do the latter.

The page has blocks from ``<!-- rows: NAMES -->`` to ``<!-- end -->``. A name is that of a file here without its
"test_", or "headline", "machine", "counts" or "others". A block for which there are no results stays as it is.
"""

import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

import floors
from processes import FOLDER, python_of

PEERS = {
    "cntkpy": "cntkpy",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "cntk": "CNTK 2.7",
}
SAVED, PAGE = FOLDER / "results.json", FOLDER.parent / "docs" / "performance.md"
BLOCK = re.compile(r"(<!-- rows: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def describe_machine():
    details = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", details)
    processor = (model[1] if model else platform.machine()) + " with AVX-512" * ("avx512f" in details)
    peers = [peer for peer in PEERS if not peer.startswith("cntk") and python_of(peer)]
    versions = [f"{PEERS[peer]} {importlib.metadata.version(peer).partition('+')[0]}" for peer in peers]
    return {
        "hardware": f"{len(os.sched_getaffinity(0))} cores of an {processor}",
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
        **floors.measure_peaks(),
    }


def load():
    return json.loads(SAVED.read_text()) if SAVED.exists() else {"machine": {}, "rows": {}, "figures": {}}


def save(results):
    """Each row replaces the whole of the saved one, so that its times are always of one run. A row has one line."""
    parts = []
    for part, saved in load().items():
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in (saved | results[part]).items()]
        parts.append(f'"{part}": {{\n' + ",\n".join(lines) + "\n}")
    SAVED.write_text("{" + ",\n".join(parts) + "}\n")


def rounded(value):
    return f"{float(f'{value:.3g}'):g}"


def duration(seconds):
    if not seconds:
        return ""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{rounded(seconds * scale)} {unit}"


class Row:
    def __init__(self, title, facts, machine):
        self.title, self.file, self.target = title, facts["file"], facts["target"]
        # Slowest first, so that each peer is left with its fastest idiom.
        entries = sorted(facts["seconds"].items(), key=lambda pair: -pair[1])
        self.seconds = {entry.split()[0]: seconds for entry, seconds in entries}
        self.idioms = {entry.split()[0]: entry for entry, _ in entries}
        self.fastest = min(self.seconds.keys() - {"cntkpy"}, key=self.seconds.get, default=None)
        self.ratio = self.fastest and "cntkpy" in self.seconds and self.seconds[self.fastest] / self.seconds["cntkpy"]
        self.floor = facts["cost"] and machine and floors.seconds(**facts["cost"], machine=machine)
        self.is_short = bool(self.ratio) and round(self.ratio, 2) < (self.target or 1)

    def cell(self, column):
        if column == "Ratio":
            return f"{self.ratio:.2f}x" + " **short**" * self.is_short if self.ratio else ""
        if column == "Target":
            return f"{self.target:g}x" if self.target else ""
        if column == "Floor":
            return duration(self.floor)
        if column == "Fastest peer":
            return f"{PEERS[self.fastest]} {self.cell(self.fastest)}" if self.fastest else ""
        return duration(self.seconds.get(column)) + "†" * ("compiled" in self.idioms.get(column, ""))


def rows_of(results):
    return [Row(title, facts, results["machine"]) for title, facts in results["rows"].items()]


def table(head, lines, is_aligned=False):
    """Without its empty columns."""
    columns = [[name, "---", *cells] for name, *cells in zip(head, *lines, strict=True) if any(cells)]
    if is_aligned:
        columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("| " + " | ".join(line) + " |" for line in zip(*columns, strict=True))


def row_table(rows, columns=(*PEERS, "Floor", "Ratio"), is_aligned=False):
    head = ["Workload", *(PEERS.get(column, column) for column in columns)]
    return table(head, [[row.title, *map(row.cell, columns)] for row in rows], is_aligned)


def figure_table(figures, is_aligned=False):
    def cells(value, unit, limit, **_):
        if limit is None:
            return f"{rounded(value)} {unit}", ""
        return f"{rounded(value)} {unit}" + " **short**" * (value > limit), f"{rounded(limit)} {unit}"

    return table(["Figure", "Value", "At most"], [[title, *cells(**figures[title])] for title in figures], is_aligned)


def machine_text(machine):
    rates = dict(map(tuple, machine["bandwidths"]))
    speeds = ", ".join(f"{rounded(rates[size << 20] / 1e9)} GB/s over {size} MB" for size in (1, 16, 512))
    return (
        f"Measured on {machine['hardware']}.\n{machine['software']}.\n"
        f"The peak is {rounded(machine['peak'] / 1e9)} GFLOP/s; the bandwidth is {speeds}."
    )


def summary(results):
    """The lines that end a run."""
    rows = rows_of(results)
    short = sorted((row for row in rows if row.is_short), key=lambda row: row.ratio / (row.target or 1))
    parts = [
        results["machine"] and machine_text(results["machine"]),
        figure_table(results["figures"], True),
        row_table(rows, (*PEERS, "Floor", "Target", "Ratio"), True),
        short and "Short, worst first:\n" + row_table(short, ("cntkpy", "Fastest peer", "Target", "Ratio"), True),
    ]
    return "".join(f"\n{part}\n" for part in parts if part).splitlines()


def draw_chart(rows, path):
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((9, 0.9 + 0.24 * len(rows)), layout="constrained")
        axes, places, ratios = figure.subplots(), range(len(rows)), [row.ratio for row in rows]
        axes.barh(places, ratios, 0.7, color=["#e69f00" if row.is_short else "#56a0d3" for row in rows])
        axes.plot([row.target for row in rows], places, "k|", markersize=12, markeredgewidth=1.5)
        for place, row in enumerate(rows):
            label = f"  {row.ratio:.2f}x" + ", short" * row.is_short
            axes.text(max(row.ratio, row.target), place, label, verticalalignment="center")
        axes.axvline(1, color="grey", linewidth=0.6)
        axes.set_yticks(places, [row.title for row in rows])
        axes.set(xlim=(0, 1.3 * max(*ratios, *(row.target for row in rows))), ylim=(len(rows) - 0.4, -0.6))
        axes.set_xlabel("Fastest peer's time over cntkpy's; | is the target")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def rewrite_page(page=PAGE):
    results, text = load(), page.read_text()
    rows, figures = rows_of(results), results["figures"]
    named = {name for block in BLOCK.finditer(text) for name in block[2].split()}

    def tables(*files):
        chosen = {title: facts for title, facts in figures.items() if facts["file"] in files}
        return [row_table([row for file in files for row in rows if row.file == file]), figure_table(chosen)]

    def parts(names):
        if names == "machine":
            return [results["machine"] and machine_text(results["machine"])]
        if names == "counts":
            compared = [row for row in rows if row.ratio]
            slower = sum(round(row.ratio, 2) < 1 for row in compared)
            twice = sum(round(row.ratio, 2) >= 2 for row in compared)
            counts = f"cntkpy is at least twice as fast as the fastest in {twice}, and slower in {slower}."
            return [compared and f"Of the {len(compared)} rows with a peer, {counts}"]
        if names == "others":
            files = sorted({facts["file"] for facts in [*results["rows"].values(), *figures.values()]} - named)
            return [part for file in files for part in (f"## {file.replace('_', ' ').capitalize()}", *tables(file))]
        if names != "headline":
            return tables(*names.split())
        first = [row for file in ("networks", "images", "matrices") for row in rows if row.file == file]
        first = [row for row in first if row.target and row.ratio]
        if not first:
            return []
        first.sort(key=lambda row: (not row.title.startswith("Train"), row.file == "matrices"))
        draw_chart(first, page.with_suffix(".svg"))
        columns = "cntkpy", "Fastest peer", "Floor", "Target", "Ratio"
        return [row_table(first, columns), f"![The ratios of this table, as bars]({page.stem}.svg)"]

    def filled(block):
        content = "\n\n".join(filter(None, parts(block[2])))
        return f"{block[1]}{content}\n{block[3]}" if content else block[0]

    page.write_text(BLOCK.sub(filled, text))


if __name__ == "__main__":
    rewrite_page()
