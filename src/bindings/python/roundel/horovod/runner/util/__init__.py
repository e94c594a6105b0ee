"""Helpers that scripts import from Horovod's launcher."""
