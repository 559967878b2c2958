"""From explanations to estimates with intervals."""
