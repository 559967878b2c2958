"""Tests of the features, of the scores, and of the fit of a sparse shift."""
