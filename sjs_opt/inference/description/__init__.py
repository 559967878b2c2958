"""From an answer to its findings: the last step that touches rows."""
