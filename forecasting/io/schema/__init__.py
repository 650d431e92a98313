"""Stage 2: the role, format and unit of each column."""
