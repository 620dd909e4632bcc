"""The benchmarks of `make bench`, each timed beside a baseline. `guard.py` and `proof.py` are separate scripts."""
