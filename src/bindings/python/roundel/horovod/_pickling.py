"""Pickles as Horovod does if cloudpickle is installed, so that lambdas can travel too."""

import pickle

try:
    import cloudpickle
except ImportError:
    cloudpickle = None

TAKES_ANY_FUNCTION = cloudpickle is not None


def dumps(value: object) -> bytes:
    data: bytes = (cloudpickle or pickle).dumps(value)
    return data
