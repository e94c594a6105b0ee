"""Horovod's elastic API, for a job whose size is fixed."""

from roundel.horovod.common.elastic import ObjectState, State, run
from roundel.horovod.torch.elastic.sampler import ElasticSampler
from roundel.horovod.torch.elastic.state import TorchState

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]
