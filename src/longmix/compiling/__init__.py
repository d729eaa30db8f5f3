"""Compiling every kernel ahead of its first use."""
