"""A real Ray cluster of two nodes on 127.0.0.1, with no dashboard and no usage statistics."""

import os
from contextlib import contextmanager
from unittest.mock import patch

# The second keeps Ray on the loopback address.
_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}


@contextmanager
def two_nodes(gpus=0):
    """Yields the cluster's address, and a function that kills its second node."""
    # Even with the dashboard off, Ray starts its process, which asks cloud providers' metadata
    # addresses where it runs.
    with patch.dict(os.environ, _LOCAL), patch("ray._private.node.Node.start_api_server"):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, no_monitor=True, num_gpus=gpus, **_NODE)
            second = cluster.add_node(num_gpus=gpus, **_NODE)
            yield cluster.address, lambda: cluster.remove_node(second, allow_graceful=False)
        finally:
            cluster.shutdown()
