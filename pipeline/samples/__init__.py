"""From the clean tables to stored samples."""
