"""The reports of the studies and of the distribution experiment."""
