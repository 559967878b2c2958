"""A sparse joint shift of given features: moment equations under a hierarchical prior on the log weights."""
