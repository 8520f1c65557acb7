import asyncio

import pytest
from distributed.comm import connect
from distributed.security import Security


def assert_refuse_strangers(addresses):
    """A stranger has a certificate of their own, and trusts the cluster. The cluster must not trust back."""
    stranger = Security.temporary().get_connection_args("client")
    stranger["ssl_context"].verify_mode = 0
    for address in addresses:
        assert address.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError):
            asyncio.run(connect(address, timeout=0.3, **stranger))
