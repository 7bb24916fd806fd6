"""Run an agent, and stop it once it has spent more than a budget.

    python examples/supervise.py 500000 opencode run --format json 'Fix the tests'

It prints the summary as JSON, and exits as the agent did, or with 124 if it stopped the agent.
OpenCode and Claude Code report each request on stdout. Codex reports only at the end of a turn,
so for Codex use `truetally.follow` on its rollouts, or `truetally run`.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import truetally

GRACE_SECONDS = 5
OVER_BUDGET = 124


def stop(agent: subprocess.Popen[bytes]) -> None:
    """Interrupts the agent with its tools, and kills them if that is not enough."""

    def send(how: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(agent.pid, how)

    send(signal.SIGINT)
    last_resort = threading.Timer(GRACE_SECONDS, send, (signal.SIGKILL,))
    last_resort.daemon = True
    last_resort.start()


def supervise(budget: int, command: list[str]) -> int:
    # No line that a tool prints may end the counting.
    reconciler = truetally.Reconciler(keep_going=True)
    is_stopped = False
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as agent:
        signal.signal(signal.SIGINT, lambda *_: stop(agent))
        for line in agent.stdout or ():
            reconciler.feed(line)
            if not is_stopped and (reconciler.totals().usage.total_tokens or 0) > budget:
                is_stopped = True
                stop(agent)
    reconciler.end()
    print(reconciler.summary().json)
    if is_stopped:
        return OVER_BUDGET
    return agent.returncode if agent.returncode >= 0 else 128 - agent.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))
