"""What generated code costs: `bench`, `inspect` and `--tune`."""
