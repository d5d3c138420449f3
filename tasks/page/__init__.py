"""What is done with one URL, from its lease to its result. `steps.py` has the order."""
