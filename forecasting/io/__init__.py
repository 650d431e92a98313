"""Table input and output.

A table passes through four stages, none of which calls another:

1. `sources.dispatch.read_source` reads a source into `RawTable`s.
2. `schema.inference.infer_schema` records column roles, formats and units in a `TableSchema`.
3. `parsing.table.parse_table` converts the columns to typed `SourceRows`.
4. `normalization.table.normalize_table` resolves zones, units and duplicates, and
   `normalization.series.build_series` grids one feeder's rows as a `FeederSeries`.

The orchestrators are `readers` (time series), `tables` (other tables) and `fleet` (feeders).
"""
