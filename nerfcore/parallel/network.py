"""Which network interface joins this rank to the others.

Left alone, gloo takes the address that the host's name resolves to: on Debian, 127.0.1.1.
"""

import os
import socket
from ipaddress import ip_address
from typing import Any

import psutil

from nerfcore.errors import RankError

_VARIABLE = "GLOO_SOCKET_IFNAME"


def choose_interface(store: Any, first_node: str, rank: int, size: int) -> None:
    """Unless the user has. Ranks on the first node learn from the others which way they came."""
    own = _address_towards(first_node)
    store.set(f"address/{rank}", own)
    if os.environ.get(_VARIABLE):
        return
    if ip_address(own).is_loopback:
        others = (store.get(f"address/{other}").decode() for other in range(size))
        own = _address_towards(next((a for a in others if not ip_address(a).is_loopback), own))
    for name, addresses in psutil.net_if_addrs().items():
        if any(_plain(each.address) == own for each in addresses):
            os.environ[_VARIABLE] = name
            return
    raise RankError(f"No network interface has the address {own}. Set {_VARIABLE}.")


def _address_towards(host: str) -> str:
    """Ours, by the routing table. Connecting a UDP socket sends nothing."""
    failure = OSError()
    for family, kind, _, _, target in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(target)
                return _plain(probe.getsockname()[0])
        except OSError as error:  # a name may have addresses of a family that has no route
            failure = error
    raise RankError(f"This machine has no route to {host} ({failure}). Set MASTER_ADDR.")


def _plain(address: str) -> str:
    return address.partition("%")[0]  # IPv6 may add the interface
