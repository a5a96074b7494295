"""The train loop, its batches and its checkpoints."""
