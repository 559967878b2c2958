"""Files, frames and column names in; arrays out."""
