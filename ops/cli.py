"""The entry point of the `secondpass` command. The commands themselves are in `commands/app.py`.

A coding agent runs `secondpass hook` before every tool call, and lets the call through if the hook crashes. So nothing
is imported here before it is needed, and the hook is started without the command-line library.
"""

import sys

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
    if sys.argv[1:2] == ["hook"] and not {"--help", "--print-settings"} & set(sys.argv):
        try:
            from secondpass.ops.hook.main import main as hook
        except BaseException as error:  # Every host takes status 2, with a reason, for a block.
            print(f"secondpass: Blocked, because the hook could not start: {error!r}", file=sys.stderr)
            sys.exit(2)
        hook(sys.argv[2:])
    from secondpass.ops.commands.app import run

    run()
