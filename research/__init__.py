"""What can be learned about models: benchmarks against other libraries."""
