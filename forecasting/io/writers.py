"""Serialization of tables in the formats that pandas does not write."""

import pandas as pd
lazy import arff


def serialize_arff(table: pd.DataFrame, relation: str) -> bytes:
    """Return the UTF-8 content of a Weka ARFF file.

    Args:
        table: Its times become ISO 8601 strings, and its booleans nominal attributes.
        relation: The name in the `@relation` line.
    """
    attributes: list[tuple[str, str | list[str]]] = []
    columns = []
    for name, column in table.items():
        if pd.api.types.is_bool_dtype(column):
            attributes.append((str(name), ["false", "true"]))
            column = column.map({False: "false", True: "true"})
        elif pd.api.types.is_numeric_dtype(column):
            attributes.append((str(name), "NUMERIC"))
        else:
            attributes.append((str(name), "STRING"))
            if pd.api.types.is_datetime64_any_dtype(column):
                column = column.map(pd.Timestamp.isoformat, na_action="ignore")
        columns.append(column.astype(object).where(column.notna(), None))
    document: dict[str, object] = {"relation": relation, "attributes": attributes}
    if rows := list(zip(*columns, strict=True)):  # The encoder indexes the first row of `data`.
        document["data"] = rows
    text: str = arff.dumps(document)
    return text.encode()
