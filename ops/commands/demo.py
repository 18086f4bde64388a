"""`secondpass demo`: the whole system, with nothing to set up."""

import signal
import uuid
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from secondpass.agents.critic.settings import CriticSettings
from secondpass.ops.commands.cluster_options import cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import option
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import compact


# These two flags have variables of their own, so that a shell set up for a live gate cannot point the demo at it.
@with_options(critic=critic_options)
def demo(
    critic: CriticSettings,
    broker: Annotated[str | None, option("broker", "Use this Kafka, instead of starting one.", of="demo")] = None,
    prefix: Annotated[str | None, option("prefix", "For its topics, which must be new.", of="demo")] = None,
    console: Annotated[bool, option("console", "Then serve cases to work, until Ctrl-C.", of="demo")] = False,
    port: Annotated[int, option("port", "The console's; 0 picks a free one.", of="demo", min=0, max=65535)] = 0,
    week: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="In place of the story, set up the weekly review here, until Ctrl-C."),
    ] = None,
    as_json: Annotated[bool, option("json", "Print the verdicts.")] = False,
) -> None:
    """See the whole system work, with nothing to set up.

    A few refunds go through the gate, on a local Apache Kafka that lasts as long as the demo.

    Example: secondpass demo --console
    """
    import asyncio

    from secondpass.ops.demo.story import tell
    from secondpass.ops.demo.system import running_system
    from secondpass.ops.demo.week import prepare_week
    from secondpass.ops.runtime.process import start_logging
    from secondpass.ops.terminal.verdicts import Printer

    async def play() -> None:
        async with running_system(cluster, critic) as system:
            if week:
                await prepare_week(system, week)
                words = f"The gate is running, and {week} is ready for the weekly review. Ctrl-C stops the demo."
                print(compact({"folder": str(week)}) if as_json else words, flush=True)
            else:
                await tell(system, Printer(as_json))
            if console:
                from secondpass.ops.commands.pause import login
                from secondpass.ops.console import Options, serving
                from secondpass.ops.demo.backlog import fill_queues

                await fill_queues(system)
                index = Path(stack.enter_context(TemporaryDirectory(prefix="secondpass-")))
                async with serving(cluster, Options(port=port, local_name=login(), index_dir=index)) as url:
                    words = f"\nThe console is at {url}, with cases to work. Ctrl-C stops the demo."
                    print(compact({"url": url}) if as_json else words, flush=True)
                    await asyncio.Event().wait()
            elif week:
                await asyncio.Event().wait()

    if week:
        week.mkdir(parents=True, exist_ok=True)
        if any(week.iterdir()):
            raise Failure(f"{week} is not empty; name a new folder")
    start_logging("error")
    # A shell starts background jobs with SIGINT ignored, which SIGTERM relies on here.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with ExitStack() as stack:
        prefix = prefix or (f"demo-{uuid.uuid4().hex[:6]}" if broker else "demo")
        if broker is None:
            from secondpass.ops.local import LocalKafka

            broker = stack.enter_context(LocalKafka()).address
        cluster = cluster_options(broker, prefix)
        asyncio.run(play())
