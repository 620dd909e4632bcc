"""Each row of `make bench` is measured beside its baseline. `guard.py` and `proof.py` are run by themselves."""
