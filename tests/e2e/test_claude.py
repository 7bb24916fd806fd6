"""Real Claude Code under `truetally run`, and its transcripts under `truetally sum --local`."""

from rig import BUDGET, Rig, Run
from wires import Step

SWITCHED_OFF = ("AUTOUPDATER", "ERROR_REPORTING", "TELEMETRY")


def bash(command: str) -> Step:
    return Step(lambda _: ("Bash", {"command": command}))


class ClaudeRig(Rig):
    def setUp(self) -> None:
        super().setUp()
        self.environment |= {f"DISABLE_{name}": "1" for name in SWITCHED_OFF} | {
            "SHELL": "/bin/bash",
            "TMPDIR": str(self.home),
            "CLAUDE_CODE_TMPDIR": str(self.home),
            "ANTHROPIC_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": self.provider.origin,
        }


class Claude(ClaudeRig):
    def prompt(self, marker: str, *steps: Step, words=(), options=()) -> Run:
        command = ["claude", "-p", self.provider.script(marker, *steps), *words]
        output = ["--output-format", "stream-json", "--verbose"]
        tools = ["--permission-mode", "default", "--allowedTools", "Bash"]
        return self.tally(*command, *output, *tools, options=options)

    def test_a_sub_agent_a_resume_and_a_fork_are_charged_only_their_own(self) -> None:
        task = {
            "description": "Look around",
            "prompt": self.provider.script("child", bash("echo child")),
            "subagent_type": "general-purpose",
            "run_in_background": False,
        }
        first = self.prompt("loop", bash("echo one"), Step(lambda _: ("Agent", task)))
        self.assert_exact(first, "loop", "child")
        resume = ("--resume", first.events[0]["session_id"])
        for marker, words in (("resume", resume), ("fork", (*resume, "--fork-session"))):
            with self.subTest(marker):
                self.assert_exact(self.prompt(marker, bash("echo one"), words=words), marker)
        self.assert_exact(self.sum_local(), "loop", "child", "resume", "fork")

    def test_telemetry_is_joined_with_the_transcript(self) -> None:
        run = self.prompt("loop", bash("echo one"), options=("--telemetry",))
        self.assert_has_telemetry_and_the_whole_bill(run)

    def test_a_budget_stops_it_when_it_prints_text(self) -> None:
        self.prints_text = True
        steps = [bash(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def test_a_budget_stops_it_in_mid_turn(self) -> None:
        steps = [bash(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))
