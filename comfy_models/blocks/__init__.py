"""The layers that every network is built from. Speed work goes here, so that it is done once."""
