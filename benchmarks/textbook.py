"""Speed of the native engine beside gamlss and mgcv, on small textbook models.

Each case is NAME.csv, with the response `y` and weights `w`, and NAME.spec.csv, with the family,
R's package, the factors and each parameter's formula. Both sides fit it in this run, on one thread.
"""

import argparse
from pathlib import Path

import pandas as pd
from against_r import call_r, time_function
from threadpoolctl import threadpool_limits

from forecasting.regression.engines import fit_model
from forecasting.regression.model import PARAMETER_NAMES, Model

TARGETS = {"gamlss, parametric": 10, "gamlss, smooth": 150, "mgcv": 20}


def time_case(path: Path) -> dict[str, object]:
    """Return the CPU time and deviance of both fits of the case whose specification is `path`."""
    spec = pd.read_csv(path, dtype=str, keep_default_na=False).iloc[0]
    name = path.name.removesuffix(".spec.csv")
    factor_types = dict.fromkeys(spec["factors"].split(), str)
    data = pd.read_csv(path.with_name(f"{name}.csv"), dtype=factor_types)
    model = Model(spec["family"], {p: spec[p] for p in PARAMETER_NAMES if p in spec})
    reply = call_r(
        "time_textbook_model",
        data=data[["y", "w", *model.columns]],
        engine=spec["engine"],
        family=model.family,
        formulas=dict(model.formulas),
    )
    fit, seconds = time_function(lambda: fit_model(model, data, data["y"], weights=data["w"]))
    is_smooth = any(term.margins for p in model.formulas for term in model.get_formula(p).terms)
    kind = "smooth" if is_smooth else "parametric"
    return {
        "case": name,
        "group": "mgcv" if spec["engine"] == "mgcv" else f"gamlss, {kind}",
        "r_deviance": reply["deviance"].item(),
        "deviance": fit.deviance,
        "r_ms": 1000 * reply["seconds"].item(),
        "ms": 1000 * seconds,
        "speedup": reply["seconds"].item() / seconds,
    }


def main() -> None:
    """Print each case, and the median speedup of each group."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path("../shared/cases/regression/textbook"))
    with threadpool_limits(1):
        paths = sorted(parser.parse_args().cases.glob("*.spec.csv"))
        table = pd.DataFrame(map(time_case, paths))
    print(table.to_string(index=False, float_format="{:.1f}".format))
    print("\n| Against | Cases | Median speedup | Target | Met |\n|---|---|---|---|---|")
    for group, speedups in table.groupby("group")["speedup"]:
        median, target = speedups.median(), TARGETS[group]
        is_met = "yes" if median >= target else "NO"
        print(f"| {group} | {len(speedups)} | {median:.1f} | >= {target} | {is_met} |")


if __name__ == "__main__":
    main()
