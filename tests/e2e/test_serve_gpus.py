"""The health of simulated GPUs, in the metrics and the JSON of `gpuform serve` and of `status`."""

import re

from lab.programs import DEV_CACHE, TOP, run, wait_until
from lab.serve import Serving
from lab.simulated import Simulated, hardware, node_state


def test_a_change_of_only_health_is_measured_and_is_no_event(gpuform):
    switched = hardware("NVIDIA H100", first={"uncorrected_errors": 2}, fabric="READY", nvlinks=18)
    switched["gpus"][7] = {"bus_id": "0000:07:00.0", "model": "NVIDIA H100", "lost": True}
    xid = {"bus_id": "0000:01:00.0", "code": 13, "count": 40, "text": "Graphics Exception"}
    report = switched | {"xids": [xid | {"error_class": "APPLICATION"}]}
    with Simulated(gpuform, 2) as fleet, Serving(gpuform) as serve:
        serve.wait_for(verified=2)
        state = node_state(report=report)
        fleet.tell("gpu01", state | {"gpus": state["gpus"][:7]})
        xids = 'gpuform_host_xids{host="gpu01",device="gpu",class="application",code="13"}'
        wait_until(lambda: serve.metric(xids) == 40, 30)
        assert serve.metric('gpuform_host_gpus_lost{host="gpu01"}') == 1
        assert serve.metric('gpuform_host_gpu_fewest_nvlinks{host="gpu02"}') is None
        metrics = serve.get("metrics")
        run(DEV_CACHE / "prometheus/usr/bin/promtool", "check", "metrics", input=metrics)
        rules = (TOP / "deploy/gpuform-alerts.yml").read_text().partition("gpuform-gpus")[2]
        named = set(re.findall(r"\bgpuform_\w+", rules))
        assert named and named <= set(re.findall(r"^gpuform_\w+", metrics, re.MULTILINE))
        assert serve.api("history")["history"] == []

        status = gpuform.host("status", "gpu01")
        first, *_, lost = status["gpus"]
        assert (first["uncorrected_errors"], first["fabric"], first["lost"]) == (2, "ready", False)
        assert [key for key, value in lost.items() if value is not None] == [*report["gpus"][7]]
        assert status["xids"] == [xid | {"device": "gpu", "class": "application"}]
        watched = serve.api("hosts/gpu01")["report"]
        assert (watched["gpu_health"], watched["xids"]) == (status["gpus"], status["xids"])
        assert [gpu["capability"] for gpu in watched["gpus"]] == ["12.0"] * 7
