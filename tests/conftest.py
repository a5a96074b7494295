import os

import pytest

from rankline.workflows.cluster import prepare_environment, ray_session

# Tests bring their own Ray, whatever cluster the shell points at.
os.environ.pop("RAY_ADDRESS", None)
prepare_environment()


@pytest.fixture(scope="session")
def cluster():
    """One local Ray for all tests, which `rankline` subprocesses join too."""
    with ray_session():
        import ray

        os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        yield os.environ["RAY_ADDRESS"]
        del os.environ["RAY_ADDRESS"]
