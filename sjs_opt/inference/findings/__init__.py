"""What was found, as plain data in the user's names, and the alerts on it. This is all that `report` reads."""
