"""Reading: files, folders and frames become tables."""
