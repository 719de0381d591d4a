"""Results as text: a number with its error, the table of variations, and a table for LaTeX."""

import math
import re
from collections.abc import Mapping
from typing import Any

_IN_LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}


def rounded(value: float, *errors: float) -> tuple[list[str], int]:
    """Round a value and its errors to two digits of the first error. Also give the power of ten taken out of all."""
    size = max(abs(value), errors[0])
    power = 0 if 1e-3 <= size < 1e7 else math.floor(math.log10(size))
    decimals = max(0, 1 + power - math.floor(math.log10(errors[0])))
    return [f"{number / 10**power:.{decimals}f}" for number in (value, *errors)], power


def _has_error(value: float, error: float) -> bool:
    return error > 0 and math.isfinite(value + error)


def with_error(value: float, error: float, *others: float) -> str:
    if not _has_error(value, error):
        return f"{value:.6g} (fixed)" if error == 0 else "undefined"
    numbers, power = rounded(value, error, *others)
    return f"({' ± '.join(numbers)})e{power}" if power else " ± ".join(numbers)


def in_mathematics(value: float, *errors: float) -> str:
    """The same for LaTeX and for plots, without the dollar signs."""
    if not _has_error(value, errors[0]):
        return re.sub(r"e([-+]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", f"{value:.6g}")
    numbers, power = rounded(value, *errors)
    text = r" \pm ".join(numbers)
    return rf"({text}) \times 10^{{{power}}}" if power else text


def markdown(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The comparison of variations, as the lines of a table."""

    def cell(value: Any) -> str:
        if isinstance(value, dict):
            return with_error(**value)
        if isinstance(value, float):
            return f"{value:.4g}"
        return "" if value is None else str(value)

    keys = [key for key in dict.fromkeys(key for row in rows.values() for key in row) if key != "warnings"]
    cells = [["variation", *keys], *([name, *(cell(row.get(key)) for key in keys)] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(text.ljust(width) for text, width in zip(line, widths, strict=True))} |" for line in cells]


def _escaped(text: str) -> str:
    """Only what stands between two dollar signs is left to LaTeX."""

    def escape(match: re.Match[str]) -> str:
        return match[0] if len(match[0]) > 1 else _IN_LATEX.get(match[0], f"\\{match[0]}")

    return re.sub(r"\$[^$]+\$|[_%&#${}\\^~<>]", escape, text)


def errors_of(found: Mapping[str, Any], name: str, statistical: float) -> list[float]:
    """A result's statistical error, and its systematic one if it has one."""
    if name in found.get("systematics", {}):
        return [statistical, found["systematics"][name]["error"]]
    return [statistical]


def latex(found: Mapping[str, Any], labels: Mapping[str, str]) -> list[str]:
    """A tabular of every result that is not fixed. A second error is the systematic one."""
    overall = {key: found[key] for key in ("corrected_yield", "efficiency") if key in found}
    lines = [r"\begin{tabular}{lr}", r"\hline", r"Quantity & Result \\", r"\hline"]
    for name, measured in (found["derived"] | overall | found["parameters"]).items():
        errors, label = errors_of(found, name, measured["error"]), labels.get(name, name)
        if name == found.get("blind_offset"):
            label += " (with the blind offset)"
        if measured["error"] > 0:
            lines.append(rf"{_escaped(label)} & ${in_mathematics(measured['value'], *errors)}$ \\")
    limit = found.get("limit", {})
    for kind in ("observed", "expected"):
        if kind not in limit:
            continue
        name = limit["parameter"]
        label = _escaped(f"{labels.get(name, name)}, {kind} at {100 * limit['level']:g}% CL")
        lines.append(rf"{label} & $< {in_mathematics(float(f'{limit[kind]:.3g}'), 0)}$ \\")
    return [*lines, r"\hline", r"\end{tabular}"]
