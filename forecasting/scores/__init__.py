"""Pure scoring functions. Each takes the observation first and leaves averaging to the caller."""
