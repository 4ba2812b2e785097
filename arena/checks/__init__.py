"""Whether outputs satisfy a reference's claims."""
