"""Attention over jagged batches in which every row reads a prefix of its sample's keys."""
