"""Starting a solution, and validating a problem."""
