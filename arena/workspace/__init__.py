"""A workspace's files: definitions, workloads, solutions and their digests. Never imports torch."""
