"""Files that people have, read as bundles."""
