"""Prints a run's results as Markdown: the figure for each target, the losses, and every time.

python -m benchmarks.report FOLDER/results.json [--chart FILE.svg] [--recorded PEERS.csv]
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import chart, floor, plan, recorded
from benchmarks.figures import Figure, Line, Run, known
from benchmarks.results import Results
from benchmarks.targets import PERCENT, TARGETS, TIMES, TUNED_SUITES, seed_gap

_TITLES = {
    "layers": "Layers",
    "unseen": "Unseen layers",
    "quantized": "Quantized layers",
    "norms": "Softmax and norms",
    "elementwise": "Elementwise ops",
    "movement": "Data movement",
    "scans": "Scans",
    "matmul": "Matrix product",
    "conv2d": "ResNet-50's convolutions",
    "batch1": "Batch 1, with the host's time",
    "nearest": "The nearest shape's config",
    "seeds": "Two seeds",
}
_NAMES = {
    "default": "Default",
    "tuned": "Tuned",
    "own": "Tuned",
    "seed1": "Seed 1",
    "seed2": "Seed 2",
    "pytorch": "PyTorch",
    "torch.compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
#: The columns that follow the times: each one's heading, figure and format.
_USUAL: list[tuple[str, Figure, str]] = [
    ("Floor", lambda line: line.floor, "{:,.0f}"),
    ("Of the floor", Line.share, PERCENT),
    ("Over the best peer", lambda line: line.over_peer, TIMES),
]
_RATIOS = {
    "batch1": [("Time over PyTorch's", lambda line: line.speed("pytorch", "default"), TIMES)],
    "nearest": [("Of tuned speed", lambda line: line.speed("tuned", "own"), PERCENT)],
    "seeds": [("Gap", seed_gap, "{:.1%}")],
}


def markdown(run: Run) -> str:
    parts = [f"## {run.results.device}", _setting(run), _summary(run), _memory(run)]
    parts += _listed("Losses", _losses(run))
    parts += _listed("Failed or inexact", _faults(run))
    for suite, title in _TITLES.items():
        if lines := run.suite(suite):
            parts += [f"### {title}", _budgets(lines), _times(suite, lines)]
    return "\n\n".join(filter(None, parts))


def _setting(run: Run) -> str:
    results = run.results
    versions = "; ".join(
        f"{_NAMES.get(name, name)} {version}"
        for name, version in sorted(results.versions.items())
        if name != "torch.compile"
    )
    batches = f" Batches are divided by {results.divisor}." if results.divisor > 1 else ""
    return (
        f"Driver {results.driver}; {versions}.{batches} The floors come from a copy at "
        f"{run.bytes_per_us / 1e3:,.0f} GB/s and a float32 matrix product at "
        f"{run.multiply_adds_per_us * 2 / 1e6:.3g} TFLOP/s. Means are geometric, and times are in "
        "microseconds."
    )


def _summary(run: Run) -> str:
    rows = []
    for target in TARGETS:
        lines = list(filter(target.covers, run.lines))
        if not (values := known(lines, target.figure)):
            continue
        value = target.combine(values)
        goal = target.gpu if run.results.gpu else target.cpu
        result, verdict = target.form.format(value), ["", ""]
        if goal is not None:
            met = value <= goal if target.at_most else value >= goal
            if not met and result == target.form.format(goal):
                result = format(value, ".2%" if "%" in target.form else ".4f")
            verdict = [
                "at most " * target.at_most + target.form.format(goal),
                "yes" if met else "no",
            ]
        count = f"{len(values)}" + f" of {len(lines)}" * (len(values) < len(lines))
        rows.append([target.title, count, result, *verdict])
    return _table(["Measure", "Workloads", "Result", "Target", "Met"], rows)


def _memory(run: Run) -> str:
    cells = [(line, line.cells.get("tuned", {})) for line in run.suite(*TUNED_SUITES)]
    sizes = [(cell["temp_bytes"], line.case) for line, cell in cells if "temp_bytes" in cell]
    if not sizes:
        return ""
    without = sum(size == 0 for size, _ in sizes)
    text = f"Of {len(sizes)} tuned workloads, {without} use no device memory beyond their tensors."
    size, case = max(sizes, key=lambda pair: pair[0])
    if size:
        share = size / floor.bytes_moved(case)
        text += f" The most is {size:,} bytes, for {case.name}: {share:.2%} of the bytes it moves."
    return text


def _losses(run: Run) -> str:
    lost = [line for line in run.suite(*TUNED_SUITES) if round(line.over_peer or 1, 2) < 1]
    rows = [
        [line.case.name, _NAMES[line.best_peer], TIMES.format(line.over_peer)]
        for line in sorted(lost, key=lambda line: line.over_peer)
    ]
    return _table(["Workload", "Faster peer", "tilecl's speed over it"], rows)


def _faults(run: Run) -> str:
    def faults() -> Iterator[list[str]]:
        for line in run.lines:
            for name, cell in line.cells.items():
                if "failed" in cell:
                    fault = cell["failed"].replace("|", "\\|")
                elif not cell["right"]:
                    fault = f"off by {cell['error']:.2%}"
                elif not line.us(name):
                    fault = f"ran the {cell['origin']} config"
                else:
                    continue
                yield [f"{line.case.suite}/{line.case.name}", _NAMES[name], fault]

    return _table(["Workload", "Contender", "Fault"], faults())


def _budgets(lines: Sequence[Line]) -> str:
    budgets = sorted({search["budget"] for line in lines for search in line.searches.values()})
    if not budgets:
        return ""
    span = " to ".join(f"{budget:g}" for budget in sorted({budgets[0], budgets[-1]}))
    return f"Each was tuned for {span} s."


def _times(suite: str, lines: Sequence[Line]) -> str:
    names = _NAMES | ({"tuned": "Nearest"} if suite == "nearest" else {})
    order = "default", *plan.SEEDS, *plan.PEERS
    form = "{:,.1f}" if suite in ("batch1", "seeds") else "{:,.0f}"
    columns = [(names[name], lambda line, name=name: line.us(name), form) for name in order]
    columns = [column for column in columns + _RATIOS.get(suite, _USUAL) if known(lines, column[1])]
    rows = [
        [line.case.name, *(_shown(figure(line), form) for _, figure, form in columns)]
        for line in lines
    ]
    return _table(["Workload", *(heading for heading, _, _ in columns)], rows)


def _shown(value: float | None, form: str) -> str:
    return "" if value is None else form.format(value)


def _listed(title: str, table: str) -> list[str]:
    return [f"### {title}", table] if table else []


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    body = [f"| {' | '.join(row)} |" for row in rows]
    rule = "|---|" + "--:|" * (len(headings) - 1)
    return "\n".join([f"| {' | '.join(headings)} |", rule, *body]) if body else ""


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="a run's results.json")
    parser.add_argument("--chart", type=Path, help="also draw the layers, as SVG or PNG")
    parser.add_argument("--recorded", type=Path, help="peers' times that count where they are less")
    options = parser.parse_args(arguments)
    results = Results.load(options.results)
    if options.recorded:
        recorded.add_peers(results, options.recorded)
    run = Run(results)
    print(markdown(run))
    if options.chart:
        chart.draw(run, options.chart)


if __name__ == "__main__":
    main()
