"""Tables as the methods see them: features as levels, the cells that they cut, and the source posteriors."""
