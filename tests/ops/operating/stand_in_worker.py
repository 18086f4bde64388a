"""Speaks a worker's side of the link, and ends each of its lives as it is told to. It imports little, to start fast."""

import os
import signal

from secondpass.ops.runtime.link import Failed, Status


def live(folder, endings, link):
    life = len(list(folder.iterdir()))
    (folder / str(life)).touch()
    ending = endings[life]
    while not link.pipe.recv()[0]:
        link.pipe.send(Status(ready=True))
        if (folder.parent / "started").exists():
            if ending == "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            link.pipe.send(Failed(*ending))
            return
