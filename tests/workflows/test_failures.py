import errno
import os

import pytest

from rankline.pipeline.tasks import run_on_ray
from rankline.workflows.failures import explained


def test_a_workers_own_error_reaches_the_user(cluster):
    def write(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "part.parquet")

    with pytest.raises(OSError) as failure:
        run_on_ray(write, [0])
    message = str(explained(failure.value))
    assert "part.parquet" in message and "Free some space" in message
    assert "Traceback" not in message
