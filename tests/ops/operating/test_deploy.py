"""deploy/, checked by the real tools. No container runs: the commands in it run here instead."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
from kubernetes_validate import validate
from ruamel.yaml import YAML

from secondpass.ops.console.access import token_hash
from secondpass.ops.monitoring.catalogue import Metric
from tests.ops.operating.policies import refund, write_policy
from tests.ops.operating.servers import get
from tests.support.kafka import Reader, produce
from tests.support.model import ModelServer
from tests.support.processes import Process, environment, free_port, start_cli, wait_for
from tests.support.released import released

ROOT = Path(__file__).resolve().parents[3]
DEPLOY, DOCS = ROOT / "deploy", ROOT / "docs"
CHART = DEPLOY / "helm" / "secondpass"
STATE = "/var/lib/secondpass/state"
WORKLOADS = ("Deployment", "StatefulSet")
ACCESS = json.dumps({"people": [{"name": "reviewer", "queues": "all", "token_sha256": token_hash("token")}]})


def tool(name, *arguments, succeeds=True, env=None):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not on PATH")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, env=environment(env))
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr


def values(directory, **more):
    console = {"replicas": 2, "url": "https://review.example.com", "access": ACCESS, "secret": "console"}
    given = {"policy": write_policy(directory).read_text(), "kafka": {"brokers": "kafka:9092"}, "console": console}
    (directory / "values.json").write_text(json.dumps(given | more))
    return "--values", directory / "values.json"


def rendered(directory, chart=CHART, **more):
    manifests = YAML(typ="safe").load_all(tool("helm", "template", "shop", chart, *values(directory, **more)))
    return {(each["kind"], each["metadata"]["name"].removeprefix("shop-")): each for each in manifests if each}


def test_the_chart_is_valid_kubernetes_and_scales_each_part_alone(tmp_path):
    settings = {
        "kafka": {"brokers": "kafka:9093", "caSecret": "ca"},
        "gate": {"replicas": 3, "workers": 2, "secret": "gate", "certSecret": "gate-tls", "serviceAccount": "gate"},
        "services": {"ledger": "https://ledger.internal/api", "crm": "crm:find"},
        "critic": {"replicas": 7, "env": {"SECONDPASS_CRITIC_CONCURRENCY": 64}},
    }
    tool("helm", "lint", "--strict", CHART, *values(tmp_path, **settings))
    manifests = rendered(tmp_path, **settings)
    for manifest in manifests.values():
        validate(manifest, "1.33", strict=True)
    deployments = {name: each["spec"] for (kind, name), each in manifests.items() if kind in WORKLOADS}
    assert {name: spec["replicas"] for name, spec in deployments.items()} == {"gate": 3, "critic": 7, "console": 2}
    [critic] = deployments["critic"]["template"]["spec"]["containers"]
    assert {"name": "SECONDPASS_CRITIC_CONCURRENCY", "value": "64"} in critic["env"]
    [gate] = deployments["gate"]["template"]["spec"]["containers"]
    assert {"name": "SECONDPASS_SERVICE", "value": "crm=crm:find ledger=https://ledger.internal/api"} in gate["env"]
    assert {"name": "SECONDPASS_WORKERS", "value": "2"} in gate["env"]
    assert "SECONDPASS_ERASABLE" not in json.dumps(gate)  # It cannot be turned off again.
    assert "gate" not in json.dumps(deployments["critic"])


def test_the_gate_keeps_its_state_on_a_volume_of_its_own_unless_told_not_to(tmp_path):
    manifests = rendered(tmp_path, gate={"disk": {"size": "50Gi", "storageClass": "fast"}})
    spec = manifests["StatefulSet", "gate"]["spec"]
    [claim], [gate] = spec["volumeClaimTemplates"], spec["template"]["spec"]["containers"]
    assert (claim["spec"]["resources"]["requests"]["storage"], claim["spec"]["storageClassName"]) == ("50Gi", "fast")
    [mount] = [each["mountPath"] for each in gate["volumeMounts"] if each["name"] == claim["metadata"]["name"]]
    assert {"name": "SECONDPASS_STATE_DIR", "value": f"{mount}/state"} in gate["env"]
    assert manifests["Service", spec["serviceName"].removeprefix("shop-")]["spec"]["clusterIP"] == "None"
    without = rendered(tmp_path, gate={"disk": {"size": ""}})
    assert ("Deployment", "gate") in without and "state" not in json.dumps(list(without.values())).lower()


def test_the_chart_upgrades_the_first_releases_with_its_values(tmp_path):
    old_chart = released() / CHART.relative_to(ROOT)
    reused = shutil.copytree(CHART, tmp_path / "chart")  # `--reuse-values` takes the old chart's defaults too.
    shutil.copy(old_chart / "values.yaml", reused)
    old, new, same = (rendered(tmp_path, chart) for chart in (old_chart, CHART, reused))
    assert same.keys() == old.keys()
    assert old.keys() - new.keys() == {("Deployment", "gate")}
    new["Deployment", "gate"] = new["StatefulSet", "gate"]
    for key, before in old.items():
        for after in (new[key], same[key]):  # Kubernetes refuses to change a selector.
            assert after.get("spec", {}).get("selector") == before.get("spec", {}).get("selector")


def test_the_chart_needs_a_policy_and_rolls_when_it_changes(tmp_path):
    assert "--set-file policy=" in tool("helm", "template", CHART, *values(tmp_path, policy=""), succeeds=False)
    one, other = (rendered(tmp_path, policy=text)["StatefulSet", "gate"]["spec"]["template"] for text in "ab")
    assert one != other
    guided = rendered(tmp_path, policy="a", policyFiles={"guidance.md": "Be fair."})
    assert guided["ConfigMap", "gate"]["data"] == {"file.yaml": "a", "guidance.md": "Be fair."}
    assert guided["StatefulSet", "gate"]["spec"]["template"] != one


def moved(variables, files, broker, prefix):
    """A container's variables, with its addresses and mounts swapped for ours. Also the URL that it will serve."""
    port = free_port()
    ours = {name: files.get(value, value) for name, value in variables.items()}
    ours |= {"SECONDPASS_BROKER": broker, "SECONDPASS_PREFIX": prefix, "SECONDPASS_PARTITIONS": 1}
    ours.pop("SECONDPASS_INDEX_DIR", None)
    if "SECONDPASS_MONITOR" in ours:
        ours["SECONDPASS_MONITOR"] = f"127.0.0.1:{port}"
    else:
        ours |= {"SECONDPASS_CONSOLE_HOST": "127.0.0.1", "SECONDPASS_CONSOLE_PORT": port}
    return ours, f"http://127.0.0.1:{port}"


def chart_containers(directory):
    manifests = rendered(directory, gate={"erasable": True})
    for name in ("gate", "critic", "console"):
        [container] = manifests[WORKLOADS[name == "gate"], name]["spec"]["template"]["spec"]["containers"]
        [(file, text)] = manifests["ConfigMap", name]["data"].items()
        (directory / name).write_text(text)
        files = {f"{container['volumeMounts'][0]['mountPath']}/{file}": directory / name, STATE: directory / "state"}
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert variables.get("SECONDPASS_ERASABLE") == ("true" if name == "gate" else None)
        port = variables.get("SECONDPASS_CONSOLE_PORT") or variables["SECONDPASS_MONITOR"].partition(":")[2]
        assert container["ports"][0]["containerPort"] == int(port)
        paths = [probe["httpGet"]["path"] for key, probe in container.items() if "Probe" in key and "httpGet" in probe]
        yield container["args"], variables, files, paths


def compose_containers(directory):
    config = tool("docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", "console", "config", "--format", "json")
    (directory / "access.yaml").write_text(ACCESS)
    write_policy(directory)
    for name in ("gate", "critic", "console"):
        service = json.loads(config)["services"][name]
        mount, *state = service["volumes"]
        assert [f"{each['target']}/state" for each in state] == [STATE] * (name == "gate")
        assert name == "console" or Path(mount["source"]).is_file()
        paths = re.findall(r":9464(/\w+)", str(service.get("healthcheck"))) or ["/healthz"]
        files = {mount["target"]: directory / Path(mount["target"]).name, STATE: directory / "state"}
        yield service["command"], service["environment"], files, paths


@pytest.mark.parametrize("containers", [chart_containers, compose_containers])
def test_the_containers_commands_pass_their_probes_and_decide(broker, prefix, tmp_path, containers):
    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())
        secrets = {"SECONDPASS_CRITIC_URL": model.url, "SECONDPASS_CONSOLE_SECRET": "s" * 32}
        for command, variables, files, paths in containers(tmp_path):
            variables, url = moved(variables, files, broker, prefix)
            process = stack.enter_context(start_cli(*command, env=variables | secrets))
            for probe in (url + path for path in paths):
                wait_for(lambda: get(probe)[0] == 200 or not process.running, 90)  # noqa: B023
                assert process.running, process.output
        produce(broker, f"{prefix}.proposed", [refund("1")])
        with Reader(broker, f"{prefix}.feedback") as feedback:
            assert feedback.wait_for_count(1)[0].json["outcome"] == "execute"


def test_compose_passes_services_on_to_the_gate():
    given = {"SECONDPASS_SERVICE": "ledger=http://host.docker.internal:8000"}
    config = json.loads(tool("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json", env=given))
    assert given.items() <= config["services"]["gate"]["environment"].items()


def test_the_files_that_the_image_copies_make_a_package_that_runs(tmp_path):
    """Its libraries are this environment's, since fetching them again would take minutes."""
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert re.search(r"^USER [1-9]\d*:", dockerfile.rpartition("\nFROM ")[2], re.MULTILINE)
    (source := tmp_path / "src").mkdir()
    for line in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE):
        for pattern in line.split():
            assert f"!{pattern}\n" in (DEPLOY / "Dockerfile.dockerignore").read_text()
            for path in ROOT.glob(pattern):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    extras = re.search(r"^ARG EXTRAS=(.+)", dockerfile, re.MULTILINE)[1]
    declared = tomllib.loads((source / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras.split(",")) <= declared.keys()
    venv = tmp_path / "venv"
    env = os.environ | {"EXTRAS": extras, "PIP_NO_DEPS": "1", "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    for command in re.findall(r"^RUN (.+)", dockerfile, re.MULTILINE):
        subprocess.run(command.replace("/opt/secondpass", str(venv)), shell=True, check=True, cwd=source, env=env)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(str(Path(pytest.__file__).parents[1]))
    [entry], command = (json.loads(re.search(f"^{word} (.+)", dockerfile, re.M)[1]) for word in ("ENTRYPOINT", "CMD"))
    with Process([venv / "bin" / entry, *command], cwd=tmp_path) as process:
        assert process.wait() == 0 and "doctor" in process.output


def test_each_alert_is_quiet_until_its_fault_and_has_a_remedy():
    tool("promtool", "test", "rules", DEPLOY / "prometheus" / "alerts.test.yaml")
    alerts, tested, explained = (
        set(re.findall(r"Secondpass[A-Z]\w+", path.read_text()))
        for path in (DEPLOY / "prometheus/alerts.yaml", DEPLOY / "prometheus/alerts.test.yaml", DOCS / "runbook.md")
    )
    assert alerts == tested == explained


def test_the_dashboards_queries_are_promql(tmp_path):
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in tool("promtool", "check", "rules", tmp_path / "rules.json")


@pytest.mark.parametrize("file", ["prometheus/alerts.yaml", "grafana/dashboard.json"])
def test_queries_name_only_metrics_and_labels_that_exist(file):
    known = {metric.series + "_bucket" * (metric.kind == "histogram"): metric.labels for metric in Metric}
    used = re.findall(r"(?:by \(([\w, ]+)\) \((?:rate\()?)?(secondpass_\w+)(?:\{(\w+))?", (DEPLOY / file).read_text())
    assert used
    for grouped, series, selected in used:
        assert {*grouped.split(", "), selected} - {"", "le"} <= set(known[series])


def test_the_docs_list_every_metric_and_no_other():
    rows = [line for line in (DOCS / "metrics.md").read_text().splitlines() if line.startswith("| `secondpass_")]
    assert rows == [f"| `{m.series}` | {m.kind} | {', '.join(m.labels)} | {m.meaning} |" for m in Metric]
