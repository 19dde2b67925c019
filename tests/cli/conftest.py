from tests.workers.processes import warm_child  # noqa: F401
