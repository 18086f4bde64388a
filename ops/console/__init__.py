"""The review console: a web page and a JSON API over the gate's topics. It keeps nothing of its own.

async with serving(cluster, Options(port=0)) as url:
    ...
"""

from secondpass.ops.console.access import Access
from secondpass.ops.console.options import Options, Provider
from secondpass.ops.console.server import serving

__all__ = ["Access", "Options", "Provider", "serving"]
