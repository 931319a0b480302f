"""Building extensions for a job's sides, and the cache that jobs share."""
