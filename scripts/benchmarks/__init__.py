"""The targets of docs/contributing/performance.md. The product runs in a process of its own."""
