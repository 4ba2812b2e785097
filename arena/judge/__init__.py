"""A solution and a workload give a result."""
