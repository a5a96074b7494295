"""Ids, timelines, the feature kernel and the sample layout. Imports neither Ray nor torch."""
