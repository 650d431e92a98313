"""Input beyond a study's size limits is refused before any fit."""

import numpy as np
import pandas as pd
import pytest

from forecasting import choose_distribution, study_cluster, study_glm, study_regress
from forecasting.core.errors import InputError


def make_table(column_count, level_counts=(), row_count=30):
    values = np.random.default_rng(0).uniform(1, 2, (row_count, column_count + 1))
    table = pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(column_count))])
    for index, count in enumerate(level_counts):
        table[f"group{index}"] = [f"level{row % count}" for row in range(row_count)]
    return table


@pytest.mark.parametrize(
    ("study", "shape", "message"),
    [
        (study_glm, (51,), "50 columns in --predictors, and there are 51"),
        (study_glm, (0, [501], 1100), "500 coefficients of main effects.*'group0' has 501 levels"),
        (study_glm, (0, [240, 230], 500), "50,000 coefficients of candidate.*are 55,200"),
        (study_regress, (201,), "200 columns in --predictors, and there are 201"),
        (study_regress, (1, [2000], 4000), "2,000 coefficients of main effects.*are 2,001"),
    ],
)
def test_regression_study_rejects_input_beyond_limit(study, shape, message):
    with pytest.raises(InputError, match=message):
        study(make_table(*shape), response="y")


def test_study_cluster_rejects_too_many_columns():
    with pytest.raises(InputError, match="1,000 columns in --columns, and there are 1,001"):
        study_cluster(make_table(1000), shapes=False)


def test_choose_distribution_rejects_too_many_coefficients():
    with pytest.raises(InputError, match=r"2,000 coefficients.*group0 alone has 2,001"):
        choose_distribution(make_table(0, [2001], 2001), response="y", mu="group0")
