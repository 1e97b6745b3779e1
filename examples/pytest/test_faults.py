"""Stock programs meet faults that the tests switch on and off."""

import subprocess

import pytest
from conftest import Fabric


def test_a_verb_fails_only_inside_the_block(fabric: Fabric) -> None:
    with fabric.fault("fail=EIO,verb=open_device"):
        assert "Failed to open device" in fabric.run("ibv_devinfo").stderr
    assert fabric.run("ibv_devinfo").returncode == 0


def test_the_port_goes_down_and_up(fabric: Fabric) -> None:
    for up, state in [(False, "PORT_DOWN"), (True, "PORT_ACTIVE")]:
        fabric.request("port", device="softhca0", up=up)
        assert state in fabric.run("ibv_devinfo").stdout


def test_a_client_waits_for_its_held_request(fabric: Fabric) -> None:
    with fabric.fault("hold,op=cm_req") as held:
        command = ["rping", "-c", "-a", "127.0.0.1", "-C", "1"]
        with subprocess.Popen(command, env=fabric.environment, stderr=subprocess.PIPE) as client:
            fabric.request("fault_wait", name=held, timeout_ms=60_000)
            assert client.poll() is None
            fabric.request("fault_release", name=held)
            assert b"RDMA_CM_EVENT_REJECTED" in client.communicate(timeout=60)[1]


def test_a_mistyped_rule_is_refused(fabric: Fabric) -> None:
    with pytest.raises(OSError, match="did you mean `drop`"):
        fabric.request("fault_add", rule="dorp")
