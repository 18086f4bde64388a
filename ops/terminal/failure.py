"""How a command gives up."""


class Failure(Exception):
    """The command cannot do its job. The message names the cause and, where there is one, the remedy.

    The CLI prints it without a traceback and exits 2. Exit 1 means "checked and found wanting": raise `typer.Exit(1)`.
    """
