"""Embedding tables, architectures, the train loop, metrics and bundles. Does not import Ray."""
