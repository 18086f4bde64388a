"""The CLI in this process, which is much quicker than a child."""

from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from secondpass.ops.commands.app import app


def output_of(*arguments, code=0, **options):
    """In a thread, since a command runs an event loop of its own."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(CliRunner().invoke, app, list(map(str, arguments)), catch_exceptions=False, **options)
    result = running.result()
    assert result.exit_code == code, result.output
    return result.stdout
