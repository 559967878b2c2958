"""The default method: shrunk weights per cell, the test of fit, and the model of a diffuse drift."""
