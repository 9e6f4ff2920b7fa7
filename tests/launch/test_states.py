"""The watch, through every state of the node and queued-resource APIs."""

import pytest

from tests.launch.commands import BUCKET_RUN, is_empty, launch, launch_and_delete
from tests.launch.fake_gcloud import QUEUE, VM

PASSING = (
    "CREATING STARTING RESTARTING REIMAGING REPAIRING STOPPING HIDING HIDDEN UNHIDING UNKNOWN "
    "STATE_UNSPECIFIED DELETING"
)


def node(*states):
    return [{VM: state} for state in states]


def request(state, initiator="SERVICE"):
    return [{QUEUE: {"state": state, "stateInitiator": initiator}}]


def watch(cloud, course, *options):
    cloud.write("course", course)
    return launch_and_delete(cloud, "--spot", *options, workdir=BUCKET_RUN)


@pytest.fixture
def spot_cloud(quick_cloud, monkeypatch):
    """The job ends only on a second VM."""
    is_second = """test $(grep -c '"create"' "$FAKE_CLOUD/calls.jsonl") = 2"""
    monkeypatch.setenv("FAKE_JOB", f"{is_second} || forever")
    return quick_cloud


@pytest.mark.parametrize(
    ("course", "options"),
    [
        (node(*PASSING.split(), "PREEMPTED"), []),
        (node("TERMINATED"), []),
        (node("STOPPING", "STOPPED"), []),
        (node("HIDING", "DELETING", None), []),
        (node("HIDDEN"), []),
        (request("SUSPENDING"), ["--queued"]),
        (node("DELETING", None) + request("SUSPENDED"), ["--queued"]),
    ],
)
def test_a_preemption_is_survived(spot_cloud, course, options):
    assert watch(spot_cloud, course, *options) == 0
    assert len(spot_cloud.calls("create")) == 2
    assert is_empty(spot_cloud)


def test_a_request_that_cannot_be_deleted_yet_is_waited_for(spot_cloud):
    spot_cloud.write("faults", {"delete": 12})
    assert watch(spot_cloud, request("SUSPENDING"), "--queued") == 0
    assert is_empty(spot_cloud)


def test_a_vm_that_comes_back_after_an_outage_keeps_its_job(quick_cloud):
    quick_cloud.write("faults", {"describe_job": 35})
    assert watch(quick_cloud, node(*["READY"] * 35, *PASSING.split(), "READY")) == 0
    assert len(quick_cloud.calls("create")) == 1


@pytest.mark.parametrize(
    ("course", "options"),
    [
        (node("DELETING", None), []),
        (request("SUSPENDING", "USER"), ["--queued"]),
        ([*request("DELETING"), {QUEUE: None, VM: None}], ["--queued"]),
    ],
)
def test_a_vm_deleted_by_hand_stays_deleted(spot_cloud, capsys, course, options):
    assert watch(spot_cloud, course, *options) == 1
    assert "no pre-emption" in capsys.readouterr().err
    assert len(spot_cloud.calls("create")) == 1
    assert is_empty(spot_cloud)


def test_a_vm_stopped_by_hand_keeps_its_disk(spot_cloud):
    spot_cloud.write("course", node("STOPPING", "STOPPED"))
    assert launch_and_delete(spot_cloud) == watch(spot_cloud, []) == 1
    assert not spot_cloud.calls("delete")


@pytest.mark.parametrize(
    ("code", "message", "status", "creates"),
    [(3, "No such runtime", 1, 1), (8, "Quota exceeded", 1, 1), (8, "Stockout", 0, 2)],
)
def test_a_failed_request_is_shown_once_and_repeated_only_if_it_may_pass(
    quick_cloud, capsys, messages, code, message, status, creates
):
    failure = {"error": {"code": code, "message": message}}
    quick_cloud.write("request_state", {"state": "FAILED", "failedData": failure})
    quick_cloud.write("faults", {"request": 1})
    assert launch_and_delete(quick_cloud, "--queued") == status
    assert (capsys.readouterr().err + messages.text).count(message) == 1
    assert len(quick_cloud.calls("create")) == creates
    assert is_empty(quick_cloud)


@pytest.mark.parametrize("state", ["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING"])
def test_a_request_that_waits_too_long_is_withdrawn(quick_cloud, capsys, state):
    quick_cloud.write("request_state", {"state": state})
    quick_cloud.write("faults", {"request": 1})
    assert launch(quick_cloud, "--queued", "--wait_seconds=0") == 1
    assert f"still {state}" in capsys.readouterr().err
    assert is_empty(quick_cloud)


def test_a_request_left_behind_does_not_block_the_name(quick_cloud):
    spec = {"nodeSpec": [{"node": {"labels": {"created-by": "blade-tpu"}}}]}
    quick_cloud.write(QUEUE, {"tpu": spec, "state": {"state": "SUSPENDED"}})
    assert launch_and_delete(quick_cloud) == 0
    assert is_empty(quick_cloud)
