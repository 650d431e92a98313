"""Stage 4: time zones, units, duplicates and the regular grid."""
