import subprocess
import sys
import threading
import time

from rankline.models.storage import Folder
from rankline.workflows.lock import exclusive, lease

HOLDER = """
import sys, time
from rankline.models.storage import Folder
from rankline.workflows.lock import exclusive
with exclusive(Folder(sys.argv[1])):
    print("held", flush=True)
    time.sleep(60)
"""


def test_a_second_run_waits_until_the_first_is_killed(tmp_path):
    entered = threading.Event()

    def second():
        with exclusive(Folder(str(tmp_path))), exclusive(Folder(str(tmp_path))):
            entered.set()

    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path], stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        threading.Thread(target=second, daemon=True).start()
        early = entered.wait(0.5)
        first.kill()
    assert not early
    assert entered.wait(30)


def test_a_lease_has_one_holder_even_when_held_past_its_length(tmp_path):
    order = []

    def hold(seconds):
        with lease(Folder(str(tmp_path)), seconds=3):
            order.append("in")
            time.sleep(seconds if len(order) == 1 else 0.05)
            order.append("out")

    threads = [threading.Thread(target=hold, args=(4,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert order == ["in", "out"] * 3


def test_a_dead_holders_lease_runs_out(tmp_path):
    folder = Folder(str(tmp_path))
    folder.create("000000000007", b"never renewed")
    with lease(folder, seconds=1.5):
        assert folder.files()[-1] == "000000000008"
