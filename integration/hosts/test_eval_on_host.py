"""The real Inspect, installed from the wheel, on a KVM host."""

from harness import succeeded
from inspect_ai.log import read_eval_log


def test_an_eval_scores_two_samples_and_records_its_host(host, tmp_path):
    host.run("""cp /srv/task.py /srv/pair.yaml .
        /srv/venv/bin/inspect eval task.py --model mockllm/model --display none --log-format json --log-dir logs""")
    log_path = tmp_path / "log.json"
    log_path.write_text(host.run("cat logs/*.json"))
    log = succeeded(read_eval_log(log_path))
    assert [sample.scores["match"].value for sample in log.samples] == ["C", "C"]
    version = host.run("rangectl version").removeprefix("rangectl ")
    kernel = host.run_in_guest(host.run("rangectl up /srv/pair.yaml"), "a", "uname -r")
    for sample in log.samples:
        (record,) = [event.data for event in sample.events if event.event == "info"]
        assert record["accelerator"] == "kvm"
        assert record["kernel"] == kernel
        assert record["version"] == record["engine_version"] == version
