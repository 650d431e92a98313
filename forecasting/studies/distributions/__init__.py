"""The choice of a distribution family by several criteria, scored on a final test period."""
