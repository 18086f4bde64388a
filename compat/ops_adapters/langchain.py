"""Compatibility only: the old path of `secondpass.integrations.langchain`."""

from secondpass.integrations.langchain import GuardMiddleware

__all__ = ["GuardMiddleware"]
