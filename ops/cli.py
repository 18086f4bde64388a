"""The entry point of the `secondpass` command. The commands themselves are in `commands/app.py`.

A coding agent runs `secondpass hook` before every tool call, and lets the call through if the hook crashes. So nothing
is imported here before it is needed, and the hook is started without the command-line library.
"""

TYPE_CHECKING = False  # Importing `typing` would take a large share of the hook's time.
if TYPE_CHECKING:
    from secondpass.ops.commands.app import app as app
else:

    def __getattr__(name: str) -> object:
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from secondpass.ops.commands.app import app

        return app


def main() -> None:
    from secondpass.ops.commands.app import run

    run()
