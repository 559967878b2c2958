"""Choosing the shifted features from the data."""
