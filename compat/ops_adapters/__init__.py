"""Compatibility only: the old path of `secondpass.integrations`."""
