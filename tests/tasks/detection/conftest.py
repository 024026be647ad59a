import socket

import pytest


@pytest.fixture(scope="module")
def no_network():
    """Refuses every look-up and connection, and fails the tests even if a library swallows the refusal."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the tests have no network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        yield
    assert not attempts
