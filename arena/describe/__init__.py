"""What the files say: problems, workloads and solutions. Never imports torch."""
