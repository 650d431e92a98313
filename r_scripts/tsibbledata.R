# Example data from tsibbledata.

# Return half-hourly demand in Victoria and temperature in Melbourne. Times are Unix seconds.
load_victoria <- function() {
  data("vic_elec", package = "tsibbledata", envir = environment())
  with(unclass(vic_elec), list(time = as.numeric(Time), load = Demand, temperature = Temperature))
}
