"""Talks to the outside, and wires the parts together."""
