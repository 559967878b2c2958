"""Class priors, model performance and shifted features on unlabelled data, under sparse joint shift."""
