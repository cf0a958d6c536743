"""The parts of bench/run. Each has a function `measure` that prints a table and adds its targets to the session."""
