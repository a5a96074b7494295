"""`rankline schema`."""

import json

from ..project import Project


def schema() -> None:
    """Print the project file's JSON Schema, for an editor."""
    print(json.dumps(Project.model_json_schema(), indent=1))
