"""The history of a scheduled job: what it keeps, and how a run changes it. docs/history.md describes it."""
