"""The parts of Horovod's API that are not about tensors, under Horovod's module names."""
