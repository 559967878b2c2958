"""Target labels: which rows to label, and what a sample of labels shows."""
