"""The file format of models and archived forecasts: container, schema and migrations."""
