import socket

import pytest


@pytest.fixture
def run(forked):
    """Gives the first rank's output. Launches as torchrun does, but with the store on loopback."""
    import torch

    def launch(*arguments, ranks=1, **variables):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        _store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "LOCAL_WORLD_SIZE": ranks}
        variables["TORCHELASTIC_USE_AGENT_STORE"] = True
        statuses, output = forked(*arguments, ranks=ranks, **variables)
        assert statuses == {0}
        return output

    return launch
