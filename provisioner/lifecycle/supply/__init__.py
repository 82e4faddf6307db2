"""Getting machines, which start, serve and run all do in the same way."""
