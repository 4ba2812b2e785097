"""A shared GPU behind HTTP: the server, its queue and its client."""
