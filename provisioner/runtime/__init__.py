"""What any program needs: a clock, threads, signals, retries, a log and reading text."""
