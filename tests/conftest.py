import os
import pickle
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

# The tests' programs run briefly, so optimising their machine code costs more than it saves.
# JAX 0.10 also has an older code generator, which compiles several times faster.
_OLDER = " --xla_cpu_use_fusion_emitters=false" * version("jax").startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _OLDER)


@pytest.fixture(scope="session")
def in_two_processes():
    """Run a script as both processes of a job on the loopback interface, and read what each left."""

    def run(script, folder):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        workers = [
            subprocess.Popen([sys.executable, script, folder, str(port), str(index)]) for index in range(2)
        ]
        try:
            assert [worker.wait(300) for worker in workers] == [0, 0]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        return [pickle.loads((folder / f"{index}.pickle").read_bytes()) for index in range(2)]

    return run
