"""`jaxprob demo` as a whole process, cold and cached: python -m benchmarks.demo_speed."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import print_table


def measure(folder):
    command = [Path(sys.executable).with_name("jaxprob"), "demo", "--out", folder]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"XDG_CACHE_HOME": folder})
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"seconds": time.perf_counter() - start, "peak GB": usage.ru_maxrss / 1e6}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table([{"cache": cache} | measure(scratch) for cache in ("none", "warm")])
