"""The project file, the workflow runner, the command line and the report."""
