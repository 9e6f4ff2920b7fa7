"""A stand-in for gcloud. It keeps its state in $FAKE_CLOUD, and really runs remote commands.

Each worker's home is a scratch folder. `faults.json` counts down the failures to produce.
`course.json` lists the states that the first VM passes through, one a look, once its job runs.
"""

import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

QUEUE, VM = "queued-resources", "tpu-vm"


class Cloud:
    def __init__(self, root):
        self.root = pathlib.Path(root)

    def read(self, name):
        path = self.root / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def write(self, name, value):
        partial = self.root / f"{name}.{os.getpid()}"
        partial.write_text(json.dumps(value))
        partial.replace(self.root / f"{name}.json")

    def calls(self, *words):
        path = self.root / "calls.jsonl"
        made = map(json.loads, path.read_text().splitlines()) if path.exists() else []
        return [call for call in made if set(words) <= set(call)]

    def homes(self):
        return sorted(self.root.glob("worker*"))

    def fails(self, fault):
        faults = self.read("faults") or {}
        if not faults.get(fault):
            return False
        self.write("faults", faults | {fault: faults[fault] - 1})
        return True

    def kill_jobs(self):
        """Ends the jobs that the workers recorded, if they are still ours."""
        for home in self.homes():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if not (home / "blade_job/exit").exists():
                    pid = home / "blade_job/pid"
                    os.killpg(os.getpgid(int(pid.read_text())), signal.SIGKILL)
                    pid.unlink()

    def preempt(self):
        self.write(VM, self.read(VM) | {"state": "PREEMPTED"})
        if self.read(QUEUE):
            self.write(QUEUE, self.read(QUEUE) | {"state": {"state": "SUSPENDED"}})
        self.kill_jobs()

    def follow_course(self):
        course = self.read("course")
        if not course or not any((home / "blade_job/pid").exists() for home in self.homes()):
            return
        self.write("course", course[1:])
        for kind, state in course[0].items():
            self.write(kind, state and self.read(kind) | {"state": state})

    def create(self, kind, flags):
        if self.read(kind):
            sys.exit("ERROR: ALREADY_EXISTS")
        self.write("course", self.read("course") if len(self.calls("create")) == 1 else None)
        if self.fails("capacity"):
            sys.exit('ERROR: {"code": 8, "message": "There is no more capacity in the zone"}')
        if self.fails("quota"):
            sys.exit("ERROR: RESOURCE_EXHAUSTED: Quota limit 'TPUV3sPerProject' has been exceeded.")
        node = {
            "acceleratorType": flags["accelerator-type"],
            "labels": dict([flags["labels"].split("=")]),
        }
        if kind == QUEUE:
            request = {"tpu": {"nodeSpec": [{"node": node}]}}
            if self.fails("request"):
                self.write(QUEUE, request | {"state": self.read("request_state")})
                return
            self.write(QUEUE, request | {"state": {"state": "PROVISIONING"}, "is_granted": True})
        self.remove_workers()
        for index in range(int(os.environ["FAKE_HOSTS"])):
            (self.root / f"worker{index}").mkdir()
        self.write(VM, node | {"state": "PREEMPTED" if self.fails("preempted") else "READY"})
        if self.fails("create_answer"):
            sys.exit("ERROR: gcloud crashed (ConnectionError)")

    def describe(self, kind):
        if kind == QUEUE:
            self.follow_course()
        has_job = any((home / "blade_job/pid").exists() for home in self.homes())
        if self.fails("describe") or (has_job and self.fails("describe_job")):
            sys.exit("ERROR: UNAVAILABLE: the service is down")
        found = self.read(kind) or sys.exit("ERROR: NOT_FOUND: no such resource")
        print(json.dumps(found))
        if found.pop("is_granted", False):
            self.write(kind, found | {"state": {"state": "ACTIVE"}})

    def delete(self, kind):
        if kind == VM and self.read(QUEUE):
            sys.exit("ERROR: delete the queued resource instead")
        if self.fails("delete"):
            sys.exit("ERROR: FAILED_PRECONDITION: it cannot be deleted now")
        for name in (kind, VM):
            (self.root / f"{name}.json").unlink(missing_ok=True)
        self.remove_workers()

    def remove_workers(self):
        self.kill_jobs()
        for home in self.homes():
            shutil.rmtree(home)

    def reach(self, flags):
        if (self.read(VM) or {}).get("state") != "READY":
            sys.exit("ERROR: the TPU is not ready")
        worker = flags.get("worker", "0")
        return self.homes() if worker == "all" else [self.homes()[int(worker)]]

    def ssh(self, flags):
        for verb in ("setup", "check", "start", "status"):
            if f"worker.py {verb}" in flags["command"] and self.fails(verb):
                sys.exit(f"ERROR: {verb} broke")
        if any(self.root.glob("worker*/blade_job/pid")) and self.fails("ssh_job"):
            sys.exit(255)
        shells = [
            subprocess.Popen(
                ["bash", "-c", flags["command"]], cwd=home, env=os.environ | {"HOME": str(home)}
            )
            for home in self.reach(flags)
        ]
        status = max(shell.wait() for shell in shells)
        sys.exit(255 if "worker.py start" in flags["command"] and self.fails("ssh") else status)

    def scp(self, name_and_paths, flags):
        if len(self.reach(flags)) > 1:
            sys.exit("ERROR: the SSH key is not in the agent")
        if self.fails("download" if ":" in name_and_paths[0] else "upload"):
            sys.exit("ERROR: scp broke")
        for home in self.reach(flags):
            shutil.copy(
                *(home / path.split(":")[1] if ":" in path else path for path in name_and_paths)
            )


def main(arguments):
    cloud = Cloud(os.environ["FAKE_CLOUD"])
    with open(cloud.root / "calls.jsonl", "a") as calls:
        calls.write(json.dumps(arguments) + "\n")
    flags = dict(x[2:].partition("=")[::2] for x in arguments if x.startswith("--"))
    match [x for x in arguments if not x.startswith("--")]:
        case ["compute", "tpus", *_] if "zone" not in flags:
            sys.exit("ERROR: --zone is required")
        case ["compute", "tpus", kind, "create", _]:
            cloud.create(kind, flags)
        case ["compute", "tpus", kind, "describe", _]:
            cloud.describe(kind)
        case ["compute", "tpus", kind, "delete", _]:
            cloud.delete(kind)
        case ["compute", "tpus", "tpu-vm", "ssh", _]:
            cloud.ssh(flags)
        case ["compute", "tpus", "tpu-vm", "scp", *paths]:
            cloud.scp(paths, flags)
        case ["storage", "buckets", "describe", bucket]:
            if bucket != "gs://objects-only":
                sys.exit(f"ERROR: {bucket} not found: 404")
            sys.exit("ERROR: you do not have storage.buckets.get access to the bucket")
        case ["storage", "rsync", _, _]:
            sys.exit("ERROR: rsync broke" if cloud.fails("rsync") else 0)
        case _:
            sys.exit(f"ERROR: the fake does not know {arguments}")


if __name__ == "__main__":
    main(sys.argv[1:])
