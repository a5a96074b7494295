"""The commands of `rankline`. Heavy imports stay inside functions, so `--help` is quick."""
