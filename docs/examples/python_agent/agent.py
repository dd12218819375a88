"""agent.py ROOT DRIVER SOCKET TASKS

Runs tasks on volumes for a pretend control plane, whose orders are the lines of standard input.
The daemon remembers what was asked for, so the agent may be killed at any moment.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import csishim_pb2 as api
import grpc
from csishim_pb2_grpc import ShimStub

OWNER = "python-agent"
WAIT_MILLIS = 120_000


class OrderError(Exception):
    """An order that was not carried out."""


def require_done(change: api.ChangeResponse) -> None:
    if change.pending:
        raise OrderError(change.pending[0].reason or "still pending")


class Agent:
    def __init__(self, root: str, driver: str, socket: str, tasks: str) -> None:
        self.shim = ShimStub(grpc.insecure_channel(f"unix:{root}/csi-shim/api.sock"))
        self.driver = driver
        self.spec = partial(api.MountSpec, driver=driver, endpoint=socket)
        self.tasks = Path(tasks)

    def recover(self) -> None:
        """A task whose mount stands goes on. Any other was starting or stopping."""
        for volume in self.shim.List(api.ListRequest()).volumes:
            for target in volume.targets:
                if target.owner != OWNER:
                    continue
                if target.state == "published" and target.HasField("spec"):
                    print("running", Path(target.path).name)
                else:
                    self.release(target.path)

    def obey(self, order: str) -> None:
        match order.split():
            case ["create", name, size] if size.isdecimal():
                create = api.CreateRequest(name=name, size_bytes=int(size), spec=self.spec())
                print("created", self.shim.Create(create).volume)
            case ["start", volume, task] if not {".", "/"} & set(task):
                self.start(volume, task)
            case ["stop", task] if not {".", "/"} & set(task):
                self.release(str(self.tasks / task))
            case ["usage", volume]:
                usage = self.shim.Stats(api.StatsRequest(driver=self.driver, volume=volume)).bytes
                print("used", usage.used, "of", usage.total)
            case ["grow", volume, size] if size.isdecimal():
                grow = api.ExpandRequest(driver=self.driver, volume=volume, size_bytes=int(size))
                grown = self.shim.Expand(grow)
                later = ", usable after the next stage" if grown.waits_for_stage else ""
                print(f"grown to {grown.size_bytes}{later}")
            case _:
                raise OrderError("unknown order")

    def start(self, volume: str, task: str) -> None:
        target = self.tasks / task
        mount = self.spec(
            volume=volume, target=str(target), target_context={"task": task}, this_boot_only=True
        )
        ask = api.MountRequest(owner=OWNER, mount=mount, wait_millis=WAIT_MILLIS, fail_fast=True)
        require_done(self.shim.Mount(ask))
        (target / task).write_text("hello\n")  # All the work that our tasks do.
        print("running", task)

    def release(self, target: str) -> None:
        request = api.UnmountRequest(owner=OWNER, target=target, wait_millis=WAIT_MILLIS)
        require_done(self.shim.Unmount(request))

    def report_in_use(self) -> None:
        """The control plane may detach whatever this line leaves out."""
        report = self.shim.VolumesInUse(api.VolumesInUseRequest())
        unidentified = ["(unidentified)"] * len(report.unidentified)
        print("in use:", *(name.volume for name in report.volumes), *unidentified, flush=True)


def check(step: Callable[[], None]) -> None:
    """After a failure the control plane repeats its order, or gives the reverse."""
    try:
        step()
    except grpc.RpcError as error:
        print("failed:", error.details(), flush=True)
    except (OrderError, OSError, ValueError) as error:
        print("failed:", error, flush=True)


def main() -> None:
    if len(sys.argv) != 5:
        sys.exit("usage: agent.py ROOT DRIVER SOCKET TASKS")
    agent = Agent(*sys.argv[1:])
    check(agent.recover)
    check(agent.report_in_use)
    for order in sys.stdin:
        check(partial(agent.obey, order))
        check(agent.report_in_use)


if __name__ == "__main__":
    main()
