"""Networks: the parents of feeders, and joint forecasts that add up to them."""
