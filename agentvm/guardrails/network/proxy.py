"""Runs HAProxy beside failover.py, in the directory of the gateway's files, and prints `ready` once it listens.

Usage: proxy.py HAPROXY
"""

import runpy
import subprocess
import sys
import threading
import time
from pathlib import Path


def main(program: str) -> int:
    failover = runpy.run_path(str(Path("failover.py").absolute()))
    server = failover["Server"]("/tmp/failover", failover["Handler"])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    haproxy = subprocess.Popen([program, "-db", "-f", "haproxy.cfg"], close_fds=False)
    while haproxy.poll() is None and not Path("/tmp/reader").exists():
        time.sleep(0.005)
    if haproxy.returncode is None:
        print("ready", flush=True)
    return haproxy.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
