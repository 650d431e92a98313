"""The forecast pipeline for a fleet: inputs, fallbacks, the store, overloads and executors."""
