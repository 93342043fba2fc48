"""The README's chart. Its background is clear, and its colours read on a light page and on a dark one."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.results import Case, Measurement
from benchmarks.tables import OURS, time_of, times

_COLOURS = {OURS: "#1f8a70", "CrypTen": "#c77c1e", "SPU": "#7d6fd1"}
_INK = "#747d87"
_TITLES = {
    "resnet50": "ResNet-50",
    "resnet18": "ResNet-18",
    "minilm": "MiniLM, 128 tokens",
    "lenet_b1": "LeNet, 1 image",
    "lenet_b128": "LeNet, 128 images",
    "relu": "ReLU of 10⁶ values",
    "matmul": "512³ matrix product",
}
_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _GAP = 760, 150, 440, 56, 13, 11


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{escape(words)}</text>'


def _bar(x: float, y: float, length: float, runtime: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" rx="2" fill="{_COLOURS[runtime]}"/>'


def _group(case: Case, top: int) -> Iterator[str]:
    outcomes = {OURS: case.ours, **case.peers}
    slowest = max(each.seconds for each in outcomes.values() if isinstance(each, Measurement))
    title = _TITLES.get(case.workload, case.workload)
    yield _text(_LEFT - 10, top + _BAR * len(outcomes) / 2 + 3, title, ' text-anchor="end" font-size="13"')
    for line, (runtime, outcome) in enumerate(outcomes.items()):
        y, length, label = top + line * _BAR, 0.0, f"{runtime} {outcome}"
        if isinstance(outcome, Measurement):
            length, label = max(1, _LONGEST * outcome.seconds / slowest), time_of(outcome)
            label += f", {times(case.ratio(runtime))}" * (runtime != OURS)
            yield _bar(_LEFT, y, length, runtime)
        yield _text(_LEFT + length + 6, y + 10, label, ' font-weight="bold"' * (runtime == OURS))


def draw(cases: Sequence[Case], cores: int) -> str:
    title = f"Time for one secure inference, all parties on {cores} cores. Each model has its own scale."
    parts, top = [f"<title>{title}</title>", _text(_LEFT, 16, title, ' font-size="13"')], _TOP
    for place, runtime in enumerate(_COLOURS):
        parts += [_bar(_LEFT + 110 * place, 29, _BAR - 2, runtime), _text(_LEFT + 110 * place + 16, 39, runtime)]
    for case in cases:
        parts += _group(case, top)
        top += _BAR * (1 + len(case.peers)) + _GAP
    size = f'width="{_WIDTH}" height="{top}" viewBox="0 0 {_WIDTH} {top}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>', *parts, "</svg>\n"])
