"""Looks at a sample of the raw files, without Ray, to draft a project file or to check one."""
