"""Serialization to ARFF."""

import arff
import pandas as pd

from forecasting.io.writers import serialize_arff


def test_serialize_arff_keeps_the_attributes_of_an_empty_table():
    table = pd.DataFrame({"feeder": ["a"], "load": [1.0], "filled": [True]}).iloc[:0]
    document = arff.loads(serialize_arff(table, "faults").decode())
    expected = [("feeder", "STRING"), ("load", "NUMERIC"), ("filled", ["false", "true"])]
    assert (document["attributes"], document["data"]) == (expected, [])
