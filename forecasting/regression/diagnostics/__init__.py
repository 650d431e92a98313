"""Diagnostics of a fit from any engine, as tables. `reports.fit_diagnostics` plots them."""
