"""The verbs and their results. This is the one layer that sees both sides."""
