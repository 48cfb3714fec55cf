"""Reads one host's report, as a command prints it with --json."""


def check(report, check_id, subject=None):
    """The one check with that id, and with that subject if one is given."""
    (found,) = [
        c for c in report["checks"] if c["id"] == check_id and subject in (None, c["subject"])
    ]
    return found


def finding(report, finding_id):
    """The first finding with that id. The test fails if there is none."""
    found = [one for one in report["findings"] if one["id"] == finding_id]
    assert found, report["findings"]
    return found[0]


def summaries(report):
    """The text of the report's changes, one to a line."""
    return "\n".join(change["summary"] for change in report["changes"])


def errors(report):
    """The ids of the errors that are not waived."""
    return [f["id"] for f in report["findings"] if f["severity"] == "error" and not f["waived"]]


def ids(report):
    return [f["id"] for f in report["findings"]]


def unknowns(report):
    return [c for c in report["checks"] if c["result"] == "unknown"]


def says(report, finding_id):
    """All the text of the findings with that id."""
    found = [f for f in report["findings"] if f["id"] == finding_id]
    assert found, report["findings"]
    parts = [[f["subject"], f["summary"], f["cause"], f["fix"]] for f in found]
    parts += [[detail["text"] for detail in f["details"]] for f in found]
    return "\n".join(line for part in parts for line in part)


def answers(report, name="server.service"):
    """Whether the service is serving, survives a restart, and survives a reboot."""
    (service,) = [one for one in report["services"] if one["name"] == name]
    return [service[key]["answer"] for key in ("serving", "survives_restart", "survives_reboot")]


def error_text(report):
    """All the text of the errors that are not waived."""
    blocking = [f for f in report["findings"] if f["severity"] == "error" and not f["waived"]]
    return "\n".join(says({"findings": [one]}, one["id"]) for one in blocking)


def was_tried(report, name="server.service"):
    """Whether the answer for a restart rests on a trial, and not only on reading."""
    (service,) = [one for one in report["services"] if one["name"] == name]
    return service["survives_restart"]["tried"]
