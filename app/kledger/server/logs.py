"""One JSON object a line, on standard error. No header, query string or body is ever logged."""

import json
import logging
from datetime import UTC, datetime

_SLOW_SECONDS = 1
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}

logger = logging.getLogger("kledger.server")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("kledger").setLevel(logging.INFO)


def log_request(method: str, route: str, status: int, seconds: float) -> None:
    """Failures and slow answers. The rest are counted in /metrics."""
    if status >= 400 or seconds >= _SLOW_SECONDS:
        told = {
            "method": method,
            "route": route[:40],
            "status": status,
            "seconds": round(seconds, 3),
        }
        logger.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra=told)
