"""The launchers put this folder on PYTHONPATH, so that every process of a job finds the alias."""

from roundel.horovod import _alias

_alias.install()
