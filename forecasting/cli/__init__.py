"""The command line. Each command parses its options, calls a public function and writes files."""

from forecasting.cli.app import main

__all__ = ["main"]
