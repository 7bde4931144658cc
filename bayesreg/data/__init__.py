"""From files, frames and arrays to the rows of a design matrix."""
