"""Model inputs derived from a snapshot: calendar, covariate and lag features."""
