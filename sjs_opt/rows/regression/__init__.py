"""Linear and logistic ridge regression on the features' levels, from sums by level."""
