"""Dynamic hash tables: merged, deduplicated, sharded and updated row by row."""
