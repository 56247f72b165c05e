"""Turns a graph into calls. Knows neither tensors nor HTTP."""
