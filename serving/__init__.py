"""The ranker, the online store and the Ray Serve app."""
