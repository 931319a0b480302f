"""`kledger mcp`: the ledger and the checker as tools for a model."""

from importlib.util import find_spec

from kledger.cli.options import Common, Db, Device, Strict, Token, Url
from kledger_domain.errors import invalid


def mcp(
    device: Device = "auto",
    strict: Strict = False,
    db: Db = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Serve search, show, compare, score and check to an MCP client, over stdio."""
    common = Common(db, url, token)
    common.place()
    if find_spec("mcp") is None:
        raise invalid("This needs the mcp package. Install KernelLedger with its [mcp] extra.")
    from kledger.cli.start.mcp_tools import serve

    serve(common, device, strict=strict)
