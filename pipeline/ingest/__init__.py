"""From raw files to the clean Delta tables."""
