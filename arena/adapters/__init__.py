"""What the adapters to other libraries share. The adapters themselves are under solutions/."""
