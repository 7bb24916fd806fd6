"""A real Prometheus scrapes `follow`, and VictoriaMetrics takes pushes from `run`. Both must equal `sum`.

Debian builds Prometheus without its OTLP receiver. VictoriaMetrics has one, and answers the same queries.

Usage: prometheus.py TRUETALLY PROMETHEUS VICTORIA-METRICS. Every port is on loopback, and chosen by the system.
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


def main(binary, prometheus, victoria, home):
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    followed, config = home / "sessions", home / "prometheus.yml"
    followed.mkdir()

    def usage(*paths):
        words = [binary, "sum", "--json", "--allow-partial", *paths]
        return json.loads(subprocess.check_output(words, env=env))["usage"]

    follow = [binary, "follow", "--metrics", "0", followed]
    with server(follow, home / "follow.log", r"http://(\S+)/metrics", env) as target:
        job = {"job_name": "scraped", "static_configs": [{"targets": [target]}]}
        config.write_text(
            json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]})
        )
        words = [
            prometheus,
            f"--config.file={config}",
            f"--storage.tsdb.path={home / 'data'}",
            "--web.listen-address=127.0.0.1:0",
        ]
        log = home / "prometheus.log"
        with server(words, log, r'"Listening on" address=(\S+)', env) as address:
            wait_for("a ready Prometheus", lambda: "Server is ready" in log.read_text())
            for scenario in ("resume", "subagent"):
                shutil.copytree(
                    CORPUS / "codex/0.177.3" / scenario / "sessions", followed / scenario
                )
                expect(address, "scraped", usage(followed))

    # Two runs with the same attributes, which only their instances tell apart.
    runs = [CORPUS / f"opencode/1.19.5/{name}/run-1.jsonl" for name in ("attach", "revert")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [
        victoria,
        f"-storageDataPath={home / 'pushed'}",
        f"-httpListenAddr=127.0.0.1:{port}",
        "-opentelemetry.usePrometheusNaming",
        "-search.disableCache",
        "-search.latencyOffset=1ms",
    ]
    with server(words, home / "victoria.log", r"started server at http://([^/]+)", env) as address:
        for path, compression in zip(runs, ("", "gzip"), strict=True):
            own = env | {"OTEL_EXPORTER_OTLP_COMPRESSION": compression}
            words = [
                binary,
                "run",
                "--otlp",
                f"http://{address}/opentelemetry/v1/metrics",
                "--",
                "cat",
                path,
            ]
            subprocess.run(words, capture_output=True, env=own, check=True)
        expect(address, "pushed", usage(*runs))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:], Path(scratch))
