"""The files that `secondpass init` writes, and drafts of them from tool definitions."""
