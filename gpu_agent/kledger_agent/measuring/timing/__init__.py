"""Taking samples, and deciding whether they can be believed."""
