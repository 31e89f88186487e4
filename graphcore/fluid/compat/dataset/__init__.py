"""`fluid.dataset`."""

from graphcore.fluid.compat.dataset.datasets import DatasetBase, DatasetFactory, InMemoryDataset, QueueDataset

__all__ = ["DatasetBase", "DatasetFactory", "InMemoryDataset", "QueueDataset"]
