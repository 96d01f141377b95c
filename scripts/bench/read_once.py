"""Read one CSV file of interactions for `reading.py`: read_once.py INPUT_FILE.

It prints the CPU seconds without the imports, and the peak megabytes of the process.
"""

import gc
import re
import sys
import time
from pathlib import Path

import tagrec_cli.api  # noqa: F401 (the peak includes the imports of the whole Python API)
from tagrec_cli.io.file_spec import InteractionsFile
from tagrec_cli.io.tables import read_interactions


def main(input_path: str) -> None:
    spec = InteractionsFile(path=input_path, user="user", item="item", value="rating", time="time")
    gc.collect()  # otherwise the collection that the imports made due may run inside the timing
    start = time.process_time()
    read_interactions(spec)
    seconds = time.process_time() - start
    (peak_kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, int(peak_kilobytes) / 1024)


if __name__ == "__main__":
    main(sys.argv[1])
