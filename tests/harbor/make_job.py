"""Writes `tests/fixtures/harbor` with Harbor's own classes and converters, from our recordings.

Run it from the repository's root, with Python 3.12 and `pip install harbor==0.26.0`. The fixture
holds only what Harbor wrote. The tests put the recordings back where a trial needs its logs.
"""

import shutil
import tempfile
from pathlib import Path

from harbor.agents.installed.claude_code import ClaudeCode
from harbor.agents.installed.codex import Codex
from harbor.agents.installed.copilot_cli import CopilotCli
from harbor.agents.installed.opencode import OpenCode
from harbor.models.agent.context import AgentContext
from harbor.models.task.id import LocalTaskId
from harbor.models.trial.config import TaskConfig, TrialConfig
from harbor.models.trial.result import AgentInfo, ModelInfo, TrialResult
from harbor.models.verifier.result import VerifierResult

FIXTURES = Path("tests/fixtures/harbor")
ROLLOUTS = {"sessions": "sessions"}

# Each task's agent, model, release and recording, and where Harbor keeps the recording's files.
# The tasks in `lossy` are those whose usage Harbor's converters change.
TASKS = {
    "job/login": (Codex, "gpt-5.5", "0.177.3", "codex/0.177.3/resume", ROLLOUTS),
    "job/search": (Codex, "gpt-5.5", "0.177.3", "codex/0.177.3/subagent", ROLLOUTS),
    "job/upgrade": (
        ClaudeCode,
        "claude-sonnet-4-5",
        "2.1.358",
        "claude/2.1.358/subagent",
        {"projects": "sessions/projects"},
    ),
    "lossy/fork": (Codex, "gpt-5.5", "0.120.0", "codex/0.120.0/subagent_forked", ROLLOUTS),
    "lossy/opencode": (
        OpenCode,
        "gpt-5.5",
        "1.19.5",
        "telemetry/opencode-1.19.5/multi_step",
        {"run-1.jsonl": "opencode.txt"},
    ),
    "lossy/copilot": (
        CopilotCli,
        "gpt-5.5",
        "1.0.102",
        "copilot/1.0.102/usage_file",
        {"run-2.jsonl": "copilot-cli.jsonl", "usage-2.json": "copilot-usage.json"},
    ),
}

for path, (agent, model, version, recording, places) in TASKS.items():
    task = Path(path).name
    trial = FIXTURES / f"{path}__a1b2c3d"
    (trial / "agent").mkdir(parents=True, exist_ok=True)
    context = AgentContext()
    with tempfile.TemporaryDirectory() as logs:
        for name, place in places.items():
            source = Path("corpus", recording, name)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, Path(logs, place))
        converter = agent(logs_dir=Path(logs), model_name=model, version=version)
        converter.populate_context_post_run(context)
        shutil.copy(Path(logs, "trajectory.json"), trial / "agent")
    result = TrialResult(
        task_name=task,
        trial_name=trial.name,
        trial_uri=f"file:///jobs/{trial.name}",
        task_id=LocalTaskId(path=Path(task)),
        task_checksum="c0ffee",
        config=TrialConfig(task=TaskConfig(path=Path(task)), trial_name=trial.name),
        agent_info=AgentInfo(name=agent.name(), version=version, model_info=ModelInfo(name=model)),
        agent_result=context,
        verifier_result=VerifierResult(rewards={"reward": 1.0}),
    )
    (trial / "result.json").write_text(result.model_dump_json(indent=4) + "\n")
