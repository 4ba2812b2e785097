"""The judge's end of the processes that it starts: their messages, rights and sandbox. Never imports torch."""
