import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecasting.core.errors import InputError
from forecasting.regression.formula.functions import TERM_FUNCTIONS
from forecasting.regression.formula.parser import parse_formula, quote_column
from forecasting.regression.formula.terms import Formula, Margin, Term
from forecasting.regression.model import Model


def parse_labels(text):
    return [term.label for term in parse_formula(text).terms]


def test_parse_formula_accepts_r_and_python_syntax():
    r_style = parse_formula(
        '~ te(h, t, bs=c("cp", "ps"), period=c(24, NA), k=c(8, 6), sp=c(2, -1))'
    )
    python = parse_formula("te(h, t, bs=('cp', 'ps'), period=(24, None), k=[8, 6], sp=(2, None))")
    margins = (Margin("h", 8, 2, True, 24.0), Margin("t", 6))
    expected = Formula((Term("te(h,t)", "smooth", margins=margins, sp=(2.0, None)),))
    assert r_style == python == expected


def test_gamlss_smooths_default_to_twenty_intervals():
    open_ended, cyclic = parse_formula("pb(x) + pbc(h)").terms
    assert open_ended.margins == (Margin("x", 23),)
    assert cyclic.margins == (Margin("h", 20, cyclic=True),)


def test_parse_formula_reads_penalty_order_from_pair():
    assert parse_formula("s(x, m=c(2, 1))") == parse_formula("s(x, m=1)")


def test_parse_formula_expands_interactions_and_merges_duplicates():
    assert parse_labels("a*b + a + (a + b):factor(c)") == ["a", "b", "a:b", "a:c", "b:c"]
    assert parse_labels("a:b + b:a + a:a") == ["a:b", "a"]
    assert parse_labels("s(x, by=a:b) + wind.speed + lambda") == [
        "s(x):a:b",
        "wind.speed",
        "lambda",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "(a + b + c)^2",
        "(a + b + c)^3 - a:b:c - b",
        "a/b/c",
        "(a + b)/c + d",
        "a + b %in% a",
        "a * b:c + d",
        "a * (b + c) - a:c - 1",
        "(a + b:c)^2",
        "log(a) * I(b^2) + sqrt(c/2 + 1) + poly(d, 2):a",
        "I(-a^2 * (b - 1)) + I(a > 1 & b <= 2.5) + I(c %% 7) + ns(d, df = 3)",
    ],
)
def test_labels_match_r(r, text):
    expected = r(f"attr(terms(~ {text}), 'term.labels')")
    actual = parse_labels(text)
    assert len(actual) == len(expected)
    assert {frozenset(x.split(":")) for x in actual} == {frozenset(x.split(":")) for x in expected}


def test_parse_formula_reads_long_sum():
    assert len(parse_labels(f"({' + '.join(f'x{index}' for index in range(3000))}) - x7")) == 2999


def test_formula_columns_are_sources_of_transforms():
    formula = parse_formula("s(log(x), by=I(g == 'a')) + poly(z / `pi`, 2):w + sin(pi * t)")
    assert formula.columns == ("x", "g", "z", "pi", "w", "t")


@pytest.mark.parametrize("text", ["0 + x", "x - 1", "-1 + x", "x + 0"])
def test_parse_formula_removes_intercept(text):
    assert parse_formula(text) == Formula(parse_formula("x").terms, intercept=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x", "right of"),
        ("s(x", "brackets"),
        ("system('ls')", r"system\(\) is not a term"),
        ("s(eval(x))", "'eval' with those arguments is not a transform"),
        ("log(x, base=2)", "no named arguments"),
        ("I(x + 'a')", "'a' is text"),
        ("I(2 * pi)", "has no column"),
        ("d$x", "not allowed"),
        ("x^2", r"write I\(x\^2\)"),
        ("(a + b)^0.5", "power of terms must be an integer"),
        ("(" * 99 + "x" + ")" * 99, "nested more than"),
        (":".join("x" * 3000), "too many operators"),
        ("x + (1 | g)", r"random\(g\)"),
        ("lo(~x)", r"write s\(x\)"),
        ("log(x) + `log(x)`", "both a column and a transform"),
        ("s(factor(x))", "needs a number"),
        ("s(x, bs='ps', k=3)", "at least 4"),
        ("s(x, z, k=3)", "at least 4"),
        ("s(x, bs='fs')", "then a factor"),
        ("te(x, z, bs='ad')", "not supported in a tensor"),
        ("pb(x, df=3, lambda=1)", "both set the smoothness"),
        ("pb(x, df=30)", "larger inter="),
        ("pbm(x, mono='left')", "up or down"),
        ("ns(x, df=99999)", "the limit is 1000"),
        ("ns(x, df=3, knots=1)", "either df="),
        ("s(x, k=4, m=4)", "less than k"),
        ("s(x, bs='mrf')", "not supported"),
        ("s(x, period=24)", "needs bs"),
        ("s(x, bs='cp', period=0)", "positive"),
        ("s(x, xt=1)", "cannot take xt"),
        ("s(x, sp='big')", "finite number"),
        ("s(x, shrink=2)", "True or False"),
        ("s(x, reach=-1)", "0 or more"),
        ("s(x, y, bs='cr')", "one column"),
        ("te(x, y, z)", "3 columns, and the limit is 2"),
        ("te(x, y, k=c(4, 5, 6))", "3 values"),
        ("s(x) + s(x, k=5)", "twice"),
        ("s(x):z", "use by="),
        ("0", "neither"),
    ],
)
def test_model_raises_for_invalid_formula(text, message):
    with pytest.raises(InputError, match=message):
        Model("NO", {"mu": text})


@given(st.text(min_size=1))
def test_quote_column_round_trips_any_name(name):
    assert parse_formula(f"s({quote_column(name)}) + {quote_column(name)}").columns == (name,)


_TOKENS = "s( te( pb( ridge( c( ) ) x z , + - : * k= by= bs= sp= m= period= 'cp' 're' 0 1 5 2.5 [ ]"
_TOKENS += " log( I( poly( ns( cs( pbm( random( factor( ( ^ / . %in% == ! df= 'fs' 'tp' 'ad' 'cr' 3"
_OPTIONS = st.dictionaries(
    st.sampled_from(
        [*"km", "bs", "sp", "df", "lambda", "fx", "degree", "knots", "inter", "period"]
    ),
    st.sampled_from(["0", "3", "-1", "2.5", "NULL", "T", "c(3, 4)", "c()", "'tp'", "'ad'", "'fs'"]),
    max_size=3,
)


@given(
    st.lists(st.lists(st.sampled_from(_TOKENS.split()), max_size=9).map(" ".join))
    | st.lists(st.text())
)
def test_parse_formula_returns_formula_or_raises_input_error_for_any_text(texts):
    for text in texts:
        try:
            assert isinstance(parse_formula(text), Formula)
        except InputError as error:
            assert repr(text) in str(error)


@given(st.sampled_from(list(TERM_FUNCTIONS)), st.sampled_from(["x", "x, z", "x, 2"]), _OPTIONS)
def test_parse_formula_returns_formula_or_raises_input_error_for_any_options(
    name, columns, options
):
    arguments = [columns, *(f"{key}={value}" for key, value in options.items())]
    try:
        assert parse_formula(text := f"{name}({', '.join(arguments)})").terms
    except InputError as error:
        assert repr(text) in str(error)


def test_model_raises_for_unknown_parameter():
    with pytest.raises(InputError, match="mu, sigma, nu, tau"):
        Model("NO", {"mean": "x"})
