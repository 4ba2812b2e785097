"""Looking closer: summaries, comparisons and profiles of solutions, and the state of the machine."""
