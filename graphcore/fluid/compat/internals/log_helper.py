"""`fluid.log_helper`."""

import logging


def get_logger(name: str, level: int, fmt: str | None = None) -> logging.Logger:
    """A logger with a handler of its own, which leaves the root logger alone."""
    logger, handler = logging.getLogger(name), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(fmt))
    logger.setLevel(level)
    logger.addHandler(handler)
    logger.propagate = False
    return logger
