"""From the runs table to sentences, tables and figures."""
