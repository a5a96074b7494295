"""The online store: timelines, user and item versions, and daily counts."""
