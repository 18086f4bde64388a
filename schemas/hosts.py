"""Which hosts are this machine, and so may be spoken to without TLS, a proxy or a sign-in."""

from ipaddress import ip_address


def is_loopback(host: str | None) -> bool:
    """By its spelling alone: a name that merely resolves to loopback may resolve elsewhere next time."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False
