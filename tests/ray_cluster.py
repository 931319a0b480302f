"""A real Ray cluster of two nodes on 127.0.0.1, with no dashboard and no usage statistics."""

import os
from contextlib import contextmanager
from unittest.mock import patch

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}


@contextmanager
def two_nodes(**resources):
    """Yields the cluster's address, and a function that kills its second node."""
    # Ray would otherwise look for accelerators at cloud providers' metadata addresses.
    resources = {"num_gpus": 0, "resources": {"TPU": 0}} | resources
    with patch.dict(os.environ, _QUIET):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, **_NODE, **resources)
            second = cluster.add_node(**_NODE, **resources)
            yield cluster.address, lambda: cluster.remove_node(second, allow_graceful=False)
        finally:
            cluster.shutdown()
