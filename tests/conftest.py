import pytest

import mpc_runtime as mpc


@pytest.fixture(scope="session")
def cluster():
    """One three-party cluster of real processes, for every test that leaves it as it found it."""
    with mpc.LocalCluster() as started:
        yield started
