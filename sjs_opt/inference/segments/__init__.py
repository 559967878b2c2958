"""Parts of a target that some columns mark. Their figures are sums over the whole's posteriors."""
