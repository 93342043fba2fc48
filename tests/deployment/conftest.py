import os

import pytest
from containers import Project, need, works


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    project, base = Project(tmp_path_factory.mktemp("build")), os.environ.get("BASE_IMAGE")
    need(
        base and works("docker", "image", "inspect", base), "set BASE_IMAGE to a local image with Python 3.11 or newer"
    )
    project("build", "init", timeout=900)
