"""Running a solution in a worker process, and timing it."""
