"""One estimate from end to end: choose, explain, weigh the explanations, and describe the outcome."""
