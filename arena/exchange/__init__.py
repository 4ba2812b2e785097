"""Other benchmarks' formats. Nothing outside this package knows them."""
