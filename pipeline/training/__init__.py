"""Ray jobs that train and score models on stored samples."""
