"""The parts of trial.py. The name keeps them apart from the modules that a subject imports."""
