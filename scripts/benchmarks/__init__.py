"""The targets of docs/performance.md. The product runs in a process of its own."""
