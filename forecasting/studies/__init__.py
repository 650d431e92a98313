"""Analyses of a whole table: regression, clustering and the choice of a distribution."""
