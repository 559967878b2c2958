"""From the planned runs to the runs table."""
