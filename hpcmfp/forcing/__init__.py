"""A catchment's series: units, periods, gauges and evaporation."""
