"""Results and boards, for people."""
