"""Reads which machines a URL or a PostgreSQL connection string names."""

import ipaddress
import os
import re
from urllib.parse import unquote

_URL_HOSTS = re.compile(r"\w+://(?:[^/?]*@)?([^/?]*)")
_NAMED_HOSTS = re.compile(r"(?:^|[\s?&])(?:host|hostaddr|service)\s*=\s*'?([^\s&']*)")


def is_local(address: str) -> bool:
    return all(map(is_local_host, _hosts(address) or [os.environ.get("PGHOST") or "localhost"]))


def outside_hosts(address: str) -> set[str]:
    # A pooled address and a direct one differ only in this.
    names = (_host_name(host).replace("-pooler.", ".") for host in _hosts(address))
    return {name for name in names if not is_local_host(name)}


def is_local_host(host: str) -> bool:
    name = _host_name(host)
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() in ("", "localhost") or name.startswith("/")


def _hosts(address: str) -> list[str]:
    in_url = _URL_HOSTS.match(address.strip())
    lists = [*_NAMED_HOSTS.findall(address), in_url[1] if in_url else ""]
    return [unquote(host) for listed in lists for host in listed.split(",") if host]


def _host_name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else re.sub(r"(?<!:):\d*$", "", host)
