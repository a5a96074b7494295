"""Ray Data and Ray Train jobs, Delta tables and data checks."""
