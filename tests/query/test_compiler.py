"""Compiled arithmetic gives what NumPy gives, also at the edges."""

import itertools

import numpy as np
import pytest
from support.queries import write_events

from contrib.query import Dataset, scalars

FLOATS = [0.0, -0.0, 0.1, 1.0, -1.0, 2.5, -7.5, 1e300, np.inf, -np.inf, np.nan]
INTEGERS = [1, -1, 2, -3, 7, 2**40, -(2**63) + 1, 2**63 - 1]
COMPARED = ["a < b", "a <= b", "a == b", "a != b", "max(a, b)", "float(a) / b"]
BINARY = ("pow", "power", "atan2", "arctan2", "copysign", "minimum", "maximum")
FUNCTIONS = [
    f"{name}(a, b)" if name in BINARY else f"{name}(a)"
    for name in scalars.FUNCTIONS
    if name not in ("int", "xor", "pi", "twopi")
]
CASES = {
    "float64": (FLOATS, ["a // b", "a % b", "-a", *COMPARED, *FUNCTIONS]),
    "float32": (FLOATS[:7], ["a * b", "a if a > b else b", *COMPARED]),
    "int64": (INTEGERS, ["a // b", "a % b", "a & b", "a | b", "~a", "a >> 3", "a // -1", *COMPARED]),
    "int8": ([1, -1, 127, -128], ["a * b", "a << 2", "int(a / b)", *COMPARED]),
    "uint32": ([1, 2**32 - 1], ["a - b", *COMPARED]),
    "uint64": ([1, 2**63, 2**64 - 1], ["a & b", "a >> 1", "a < b", "a > 5", "float(a)"]),
    "bool": ([False, True], ["a & b", "a | b", "a + b", "not a", "a if b else 2.5"]),
}


@pytest.mark.parametrize("dtype", CASES)
def test_compiled_arithmetic_is_numpys(dtype):
    values, texts = CASES[dtype]
    a, b = np.array(list(itertools.product(values, values)), dtype).T.copy()
    events = Dataset(write_events("a.root", {"a": a, "b": b}))
    plain = events.Select(f"({', '.join(texts)},)").value()
    compiled = events.Select(f"({', '.join(texts)}, Range(2).Sum())").value()
    for at, text in enumerate(texts):
        expected, found = plain[str(at)].to_numpy(), compiled[str(at)].to_numpy()
        assert found.dtype == expected.dtype, text
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-13, err_msg=text)
        else:
            assert found.tolist() == expected.tolist(), text
