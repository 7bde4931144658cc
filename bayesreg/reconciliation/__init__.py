"""Whether two answers to one model agree."""
