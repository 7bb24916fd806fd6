"""A real Prometheus scrapes `follow` and takes pushes from `run`. Its answers must equal `sum`.

Usage: prometheus.py TRUETALLY PROMETHEUS [VICTORIA-METRICS]

Debian builds Prometheus without its OTLP receiver. VictoriaMetrics then takes the pushes, and answers the
same queries. Every port is on loopback, and chosen by the system.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

CORPUS = Path(__file__).resolve().parent.parent / "corpus"
COUNTERS = {
    "truetally_usage_tokens": "totalTokens",
    "gen_ai_client_inference_usage_input_tokens": "inputTokens",
    "gen_ai_client_inference_usage_output_tokens": "outputTokens",
    "gen_ai_client_inference_usage_cache_read_input_tokens": "cachedInputTokens",
    "gen_ai_client_inference_usage_cache_write_input_tokens": "cacheWriteInputTokens",
    "gen_ai_client_inference_usage_reasoning_output_tokens": "reasoningOutputTokens",
}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what, look):
    for _ in range(600):
        if found := look():
            return found
        time.sleep(0.1)
    sys.exit(f"never came: {what}")


@contextlib.contextmanager
def server(words, log, pattern, env):
    """Runs a program until the block ends, and gives the address that it logs."""
    with log.open("w") as out:
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=out, env=env)
    try:
        yield wait_for(f"{pattern} in {log}", lambda: re.search(pattern, log.read_text()))[1]
    finally:
        process.kill()
        process.wait()


def query(address, expression):
    url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    with DIRECT.open(url) as answer:
        return [int(row["value"][1]) for row in json.load(answer)["data"]["result"]]


def expect(address, how, usage):
    for name, key in COUNTERS.items():
        expression = f"sum({name}_total)"
        expected = [usage[key]] if usage[key] else []
        wait_for(
            f"{expression} = {expected}", lambda e=expression, n=expected: query(address, e) == n
        )
    print(f"{how}: the query gives the {usage['totalTokens']:,} tokens of `sum`, and each part")


@contextlib.contextmanager
def prometheus(program, folder, jobs, flags, env):
    """Gives the address of a Prometheus that is ready."""
    folder.mkdir()
    config, log = folder / "prometheus.yml", folder / "log"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": jobs}))
    words = [
        program,
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
        *flags,
    ]
    with server(words, log, r'"Listening on" .*address=(\S+)', env) as address:
        wait_for("a ready Prometheus", lambda: "Server is ready" in log.read_text())
        yield address


def victoria_metrics(program, folder, env):
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [
        program,
        f"-storageDataPath={folder / 'data'}",
        f"-httpListenAddr=127.0.0.1:{port}",
        "-opentelemetry.usePrometheusNaming",
        "-search.disableCache",
        "-search.latencyOffset=1ms",
    ]
    return server(words, folder / "log", r"started server at http://([^/]+)", env)


def main(home, binary, program, victoria=None):
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    followed = home / "sessions"
    followed.mkdir()

    def usage(*paths):
        words = [binary, "sum", "--json", "--allow-partial", *paths]
        return json.loads(subprocess.check_output(words, env=env))["usage"]

    follow = [binary, "follow", "--metrics", "0", followed]
    with server(follow, home / "follow.log", r"http://(\S+)/metrics", env) as target:
        job = {"job_name": "scraped", "static_configs": [{"targets": [target]}]}
        with prometheus(program, home / "scraped", [job], [], env) as address:
            for scenario in ("resume", "subagent"):
                shutil.copytree(
                    CORPUS / "codex/0.177.3" / scenario / "sessions", followed / scenario
                )
                expect(address, "scraped", usage(followed))

    if victoria:
        receiver, route = victoria_metrics(victoria, home / "pushed", env), "opentelemetry"
    else:
        receiver = prometheus(program, home / "pushed", [], ["--web.enable-otlp-receiver"], env)
        route = "api/v1/otlp"
    # Two runs with the same attributes, which only their instances tell apart.
    runs = [CORPUS / f"opencode/1.19.5/{name}/run-1.jsonl" for name in ("attach", "revert")]
    with receiver as address:
        for path, compression in zip(runs, ("", "gzip"), strict=True):
            own = env | {"OTEL_EXPORTER_OTLP_COMPRESSION": compression}
            url = f"http://{address}/{route}/v1/metrics"
            words = [binary, "run", "--otlp", url, "--", "cat", path]
            subprocess.run(words, capture_output=True, env=own, check=True)
        expect(address, "pushed", usage(*runs))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
