"""The sheet of chosen rows that someone labels in a spreadsheet: writing it, and taking it back."""
