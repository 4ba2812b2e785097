"""The columns of the k largest values of each row."""
