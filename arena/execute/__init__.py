"""The judge's child processes: the worker, which calls a solution, and the timer, which replays its launches."""
