"""Turns prompts into the vectors that guide a model."""
