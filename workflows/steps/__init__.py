"""The built-in steps: each module has a `run(context)` that a workflow names with `uses`."""
