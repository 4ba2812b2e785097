"""A workload's tensors: its input sets, their dtypes and layouts, and the guard zones around them."""
