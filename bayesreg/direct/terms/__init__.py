"""What each kind of term makes of θ: its prior, and what it adds beyond the data."""
