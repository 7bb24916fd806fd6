"""Writes `tests/fixtures/harbor` with Harbor's own classes and converters, from our recordings.

Run it from the repository's root, with Python 3.12 and `pip install harbor==0.26.0`. The fixture
holds only what Harbor wrote. The tests put the recordings back where a trial needs its logs.
"""

import shutil
import tempfile
from pathlib import Path

from harbor.agents.installed.claude_code import ClaudeCode
from harbor.agents.installed.codex import Codex
from harbor.models.agent.context import AgentContext
from harbor.models.task.id import LocalTaskId
from harbor.models.trial.config import TaskConfig, TrialConfig
from harbor.models.trial.result import AgentInfo, ModelInfo, TrialResult
from harbor.models.verifier.result import VerifierResult

JOB = Path("tests/fixtures/harbor")

# Each task's agent, model and recording, the recording's record, and where Harbor keeps that.
TASKS = {
    "login": (Codex, "gpt-5.5", "codex/0.177.3/resume", "sessions", "sessions"),
    "search": (Codex, "gpt-5.5", "codex/0.177.3/subagent", "sessions", "sessions"),
    "upgrade": (
        ClaudeCode,
        "claude-sonnet-4-5",
        "claude/2.1.358/subagent",
        "projects",
        "sessions/projects",
    ),
}

for task, (agent, model, recording, record, place) in TASKS.items():
    trial = JOB / f"{task}__a1b2c3d"
    (trial / "agent").mkdir(parents=True, exist_ok=True)
    context = AgentContext()
    with tempfile.TemporaryDirectory() as logs:
        shutil.copytree(Path("corpus", recording, record), Path(logs, place))
        agent(logs_dir=Path(logs), model_name=model).populate_context_post_run(context)
        shutil.copy(Path(logs, "trajectory.json"), trial / "agent")
    result = TrialResult(
        task_name=task,
        trial_name=trial.name,
        trial_uri=f"file:///jobs/{trial.name}",
        task_id=LocalTaskId(path=Path(task)),
        task_checksum="c0ffee",
        config=TrialConfig(task=TaskConfig(path=Path(task)), trial_name=trial.name),
        agent_info=AgentInfo(
            name=agent.name(), version=recording.split("/")[1], model_info=ModelInfo(name=model)
        ),
        agent_result=context,
        verifier_result=VerifierResult(rewards={"reward": 1.0}),
    )
    (trial / "result.json").write_text(result.model_dump_json(indent=4) + "\n")
