"""Keeps the books in the store: what each machine may cost, what it did cost, and the budget."""
