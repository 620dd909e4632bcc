"""The benchmarks of `make bench`, each timed against a baseline. `guard.py` and `proof.py` are separate scripts."""
