import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.formula.expressions import TRANSFORM_NAMES, build_variable
from forecasting.regression.formula.syntax import format_tree, parse_tree

TABLE = pd.DataFrame({"x": [0.25, 0.5, 0.75], "z": [-7.0, 2.5, 3.0], "g": ["a", "b", "c"]})


def compute_expression(text, table=TABLE):
    return ColumnReader(table).read_numbers(build_variable(parse_tree(text)))


def test_expressions_match_r(r):
    texts = [f"{name}(x)" for name in TRANSFORM_NAMES if name not in ("pmin", "pmax", "ifelse")]
    texts += [
        *("-x^2", "2^-x", "x^2^0.5", "x - z - 1", "x / z * 2", "z %% 2 * 3", "z %/% 2", "x**2"),
        *("log(x, 10)", "pmin(x, z)", "pmax(z - 1, 0)", "sin(2 * pi * x)", "round(z)", "1e2L * x"),
        *("ifelse(z > 0, log(abs(z)), x)", "!x > 0.3 | z == 3 & x < 1", "(x > 0.3) + (z > 0)"),
        *("g == 'b'", "g != 'b'", "g %in% c('a', 'c')", "z %in% c(-7, 3)"),
    ]
    expected = r(f"with(d, list({', '.join(texts)}))", d=TABLE)
    for text, values in zip(texts, expected, strict=True):
        np.testing.assert_allclose(compute_expression(text), values, rtol=1e-14, err_msg=text)


@pytest.mark.parametrize("text", ["log(z)", "sqrt(z) > 1", "ifelse(log(z) > 1, 0, 1)", "1/(z + 7)"])
def test_undefined_value_raises_with_row_column_and_value(text):
    with pytest.raises(InputError, match=r"undefined or infinite in row 0 .* 'z' is -7"):
        compute_expression(text)


def test_expression_ignores_stale_column_of_same_name():
    table = TABLE.assign(**{"log(x)": 9.0})
    np.testing.assert_array_equal(compute_expression("log(x)", table), np.log(TABLE.x))
    np.testing.assert_array_equal(compute_expression("`log(x)`", table), 9)


_TEXTS = st.recursive(
    st.sampled_from(["x", "`a``b`", "2", "0.1", "1e-30", "'a\"b'", '"it\'s"']),
    lambda inner: (
        st.tuples(inner, st.sampled_from([*"+-*/^<&|:", "%%", "=="]), inner).map(" ".join)
        | st.builds(str.format, st.sampled_from(["({})", "-{}", "!{}", "f({}, k=1)"]), inner)
    ),
    max_leaves=8,
)


@given(_TEXTS)
def test_format_tree_round_trips(text):
    assert parse_tree(format_tree(parse_tree(text))) == parse_tree(text)
