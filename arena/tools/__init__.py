"""The jobs around a verdict, each built on the judge and the store."""
