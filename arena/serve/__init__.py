"""A shared card behind HTTP: the server, its queue and its client."""
