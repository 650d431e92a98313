"""The roles of value columns in tables of load, of weather and of general measurements.

Each `assign_*_roles` function, with its keyword arguments bound, is a `RoleAssigner`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from forecasting.core.covariates import CovariateSpec
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.headers import (
    ISSUE_TIME_NAMES,
    METADATA_NAMES,
    STATION_NAMES,
    list_covariate_names,
)
from forecasting.io.parsing.labels import LabelFormat
from forecasting.io.parsing.timestamps import infer_timestamp_format
from forecasting.io.raw import RawColumn, RawTable, format_names
from forecasting.io.schema.channels import infer_channels, list_label_columns
from forecasting.io.schema.definition import LoadLayout, SchemaField, TableSchema
from forecasting.io.schema.drivers import infer_driver_format
from forecasting.io.schema.load_columns import (
    build_daily_layout,
    classify_readings,
    infer_load_layout,
    infer_number_field,
    is_padding,
)
from forecasting.io.schema.units import assign_units, read_feeder_attribute
from forecasting.io.settings import ReadOptions, TableOptions

MAX_COVARIATES = 50

_IDENTIFIER = r"(?:0\d+|\d{16,})"  # As a float, it would lose a leading zero or its last digits.
# A user's holidays may be a driver, whereas a sum of the readings would leak the load.
_RECOGNIZED_NAMES = frozenset({*METADATA_NAMES, "total", "dailytotal", "sum", "net"}) - {
    "holiday",
    "period",
}


def assign_load_roles(
    schema: TableSchema, *, options: ReadOptions, specs: Mapping[str, CovariateSpec]
) -> TableSchema:
    """Return `schema` with the layout and units of its load, its covariates and its stations.

    Args:
        schema: Has only its keys.
        options: Column names and formats that override the inference.
        specs: The covariates to look for, by name.

    Raises:
        InputError: The load column is absent, or a role or a format is ambiguous.
    """
    if schema.time.slot_seconds:
        layout: LoadLayout = build_daily_layout(schema, options)
        specs = {}
    else:
        covariates = _find_covariate_columns(schema.table, specs).values()
        layout = infer_load_layout(schema, options, covariates)
    schema = _assign_covariates(replace(schema, layout=layout), options, specs)
    label_columns = list_label_columns(schema, layout)
    schema = replace(schema, channels=infer_channels(schema, label_columns))
    schema = assign_units(schema, layout, label_columns)
    station = schema.table.find_by_names(STATION_NAMES, "weather station", "Rename all but one.")
    if station and schema.feeder:
        schema = replace(schema, stations=read_feeder_attribute(schema, station))
    return _record_unused_columns(schema, label_columns)


def assign_weather_roles(
    schema: TableSchema, *, options: TableOptions, specs: Mapping[str, CovariateSpec]
) -> TableSchema:
    """Return `schema` with its covariates. The arguments are those of `assign_load_roles`.

    Raises:
        InputError: The table has none of `specs`, or a role or a format is ambiguous.
    """
    schema = _assign_covariates(schema, options, specs)
    if not (schema.variables or schema.label_variables):
        raise schema.table.build_error(
            f"none of {format_names(schema.table.columns)} is weather. "
            f"Use the names {format_names(specs)}, or name other columns with --drivers."
        )
    return _record_unused_columns(schema)


def assign_measurement_roles(
    schema: TableSchema, *, options: TableOptions, required: Sequence[str], include_others: bool
) -> TableSchema:
    """Return `schema` with its columns of numbers as variables, or a daily layout as `load`.

    Args:
        schema: Has only its keys.
        options: Formats that override the inference.
        required: Columns that must exist. They take these names, however their headers are spelled.
        include_others: Whether every other column of numbers is a variable too.

    Raises:
        InputError: A required column is absent, names collide, or there are too many variables.
    """
    table = schema.table
    if schema.time.slot_seconds and set(required) <= {"load"}:
        return replace(schema, layout=build_daily_layout(schema, options))
    names = {
        column: column.header
        for column in (schema.value_columns if include_others else ())
        if column.header
        and classify_readings(column) == "number"
        and not has_identifiers(column, table)
    } | {table.require_column(name): name for name in required}
    check_variable_count(table.origin, len(names))
    variables = {name: infer_number_field(column, table, options) for column, name in names.items()}
    if len(variables) < len(names) or {"feeder", "time"} & set(variables):
        raise table.build_error(
            "columns of numbers need distinct names, other than feeder and time."
        )
    return replace(schema, variables=variables)


def check_variable_count(origin: str, variable_count: int) -> None:
    """Raise `InputError` if the variables, less the response, exceed `MAX_COVARIATES`."""
    if variable_count - 1 > MAX_COVARIATES:
        raise InputError(
            f"{origin}: there are {variable_count - 1:,} covariates, and the limit is "
            f'{MAX_COVARIATES}. Choose some with --covariates a,b, or none with --covariates "".'
        )


def has_identifiers(column: RawColumn, table: RawTable) -> bool:
    """Return whether `column` of `table` has digit strings that are names, such as 007."""
    return not table.is_typed and bool(column.values.str.fullmatch(_IDENTIFIER).any())


def _record_unused_columns(
    schema: TableSchema, label_columns: Sequence[RawColumn] = ()
) -> TableSchema:
    fields = (*schema.variables.values(), *(schema.layout.fields if schema.layout else ()))
    used = {field.column for field in fields} | {*label_columns}
    headers = tuple(
        column.header
        for column in schema.value_columns
        if column not in used
        and column.parsed_header.name not in _RECOGNIZED_NAMES
        and column.kind not in ("date", "clock")
        and not is_padding(column)
    )
    return replace(schema, unused_headers=headers)


def _find_covariate_columns(
    table: RawTable, specs: Mapping[str, CovariateSpec]
) -> dict[str, RawColumn]:
    columns = {
        name: table.find_by_names(
            list_covariate_names(spec), name, f"Rename the correct one to {name!r}."
        )
        for name, spec in specs.items()
    }
    return {name: column for name, column in columns.items() if column}


def _assign_covariates(
    schema: TableSchema, options: TableOptions, specs: Mapping[str, CovariateSpec]
) -> TableSchema:
    table = schema.table
    columns = _find_covariate_columns(table, specs)
    variables = {
        name: infer_number_field(column, table, options) for name, column in columns.items()
    }
    for column in (each for each in schema.value_columns if each not in columns.values()):
        for name in specs:
            if name not in columns and column.parsed_header.is_similar_to(name):
                log_note(
                    "%s: %r is not read as %r. Rename it if it is.",
                    *(table.origin, column.header, name),
                )
    label_variables = {}
    for name, column in table.driver_columns.items():
        cell_format = infer_driver_format(column, table, options)
        if isinstance(cell_format, LabelFormat):
            label_variables[name] = SchemaField(column=column, format=cell_format)
        else:
            variables[name] = SchemaField(column=column, format=cell_format)
    schema = replace(schema, variables=variables, label_variables=label_variables)
    if not (variables or label_variables):
        return schema
    issued = table.find_by_names(
        ISSUE_TIME_NAMES, "time of issue", "Rename the correct one to 'issued_at'."
    )
    if not issued:
        return schema
    issue_time = SchemaField(column=issued, format=infer_timestamp_format(issued, options))
    return replace(schema, issue_time=issue_time)
