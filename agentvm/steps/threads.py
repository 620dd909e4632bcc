"""More threads for the dynamic provider.

Pulumi gives it four, and has no setting for that. Steps mostly wait, for a firewall cycle or a boot, so guests
would wait four at a time. How many steps run at once is then up to the engine's `--parallel`.
"""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from agentvm.spec.stack import MAX_GUESTS

THREADS = MAX_GUESTS + 8


@cache
def widen_own_pool() -> None:
    """Of the thread that calls. Where there is none to be found, steps are slower and no less right."""
    me = threading.current_thread()
    pools = (each for each in gc.get_objects() if type(each) is ThreadPoolExecutor)
    if not (pool := next((each for each in pools if me in getattr(each, "_threads", ())), None)):
        return
    pool._max_workers = THREADS
    # All at once: before Python 3.12, a pool that has ever had a queue takes busy threads for idle ones.
    started = threading.Event()
    try:
        while len(pool._threads) < THREADS:
            pool.submit(started.wait)
    finally:
        started.set()
