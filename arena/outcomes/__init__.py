"""What judging can end in: a Result, or an error that says whose fault it is. Never imports torch."""
