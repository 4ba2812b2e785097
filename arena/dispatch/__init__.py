"""Where solutions are judged: in this process, on several cards, or on a Ray cluster."""
