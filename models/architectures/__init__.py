"""One file for each architecture, and the layers that they share."""
