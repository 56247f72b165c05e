"""The files that nodes and routes read and write."""
