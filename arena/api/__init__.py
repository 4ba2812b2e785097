"""The public functions that judge and rank. The command line adds only arguments and printing."""
