"""Labels that come in files of their own: sheets of chosen rows, and tables of ids and labels."""
