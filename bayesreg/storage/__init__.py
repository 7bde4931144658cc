"""The saved file: an uncompressed zip of JSON and plain arrays. Nothing in it is run."""
