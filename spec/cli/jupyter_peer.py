"""Drives dlrun's kernel with jupyter_client. For each `check_` function it prints a line: its name, then a verdict."""

import base64
import json
import os
import queue
import random
import signal
import subprocess
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import zmq
from jupyter_client.manager import KernelManager
from jupyter_client.session import Session

PATIENCE = 120
Message = dict[str, Any]

ENDLESS_PROGRAM = "os.execute('echo going; exec sleep 999')"
TRAINING = """
dl.manual_seed(0)
local x = dl.randn({ 64, 3 })
local y = x:matmul(dl.tensor({ { 1.5 }, { -2.5 }, { 0.5 } }))
local model, losses = dl.nn.Linear(3, 1), {}
local optimizer = dl.optim.SGD(model, { lr = 0.1 })
local train = dl.step(function()
  optimizer:zero_grad()
  local loss = dl.mse_loss(model(x), y)
  loss:backward()
  optimizer:step()
  return loss
end)
for epoch = 1, 50 do
  losses[epoch] = train():item()
  print("epoch " .. epoch)
end
losses[50] / losses[1]
"""


class Kernel:
    def __init__(self, env: dict[str, str] | None, **options: Any) -> None:
        self.manager = KernelManager(kernel_name="dlrun", **options)
        self.manager.start_kernel(**({"env": env, "independent": True} if env else {}))
        self.client = self.manager.client()
        self.client.start_channels()
        self.await_ready()

    def await_ready(self) -> None:
        """Waits until output arrives too. After a restart, wait_for_ready is content with that of the old kernel."""
        self.client.wait_for_ready(PATIENCE)
        asked = set()

        def has_heard() -> bool:
            asked.add(request := self.client.kernel_info())
            self.reply(request)
            with suppress(queue.Empty):
                while self.client.get_iopub_msg(timeout=0.05)["parent_header"].get("msg_id") not in asked:
                    pass
                return True
            return False

        wait_for(has_heard)

    def messages(self, request: str) -> Iterator[Message]:
        """What the kernel publishes for a request, up to its return to idle."""
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                return
            yield message

    def reply(self, request: str) -> Any:
        while (message := self.client.get_shell_msg(timeout=PATIENCE))["parent_header"]["msg_id"] != request:
            pass
        return message["content"]

    def run(self, code: str, **options: Any) -> tuple[Any, list[Message]]:
        request = self.client.execute(code, **options)
        outputs = [m for m in self.messages(request) if m["msg_type"] not in ("status", "execute_input")]
        return self.reply(request), outputs

    def value(self, code: str) -> Any:
        reply, outputs = self.run(code)
        assert reply["status"] == "ok", reply
        return outputs[-1]["content"]["data"]["text/plain"]

    def start_endless(self, code: str) -> str:
        """Starts a cell that prints "going" and never ends, and waits for that word."""
        request = self.client.execute(code)
        assert any("going" in m["content"].get("text", "") for m in self.messages(request))
        return str(request)

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@contextmanager
def own_kernel(env: dict[str, str] | None = None, **options: Any) -> Iterator[Kernel]:
    kernel = Kernel(env, **options)
    try:
        yield kernel
    finally:
        kernel.close()


def text_of(outputs: list[Message], name: str = "stdout") -> str:
    return "".join(m["content"]["text"] for m in outputs if m["content"].get("name") == name)


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes_of(kernel: Kernel) -> list[str]:
    """Those that have its connection file among their arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if kernel.manager.connection_file.encode() in path.read_bytes():
                found.append(path.parent.name)
        except OSError:
            pass
    return found


def check_training(kernel: Kernel) -> None:
    info = kernel.reply(kernel.client.kernel_info())
    assert (info["implementation"], info["language_info"]["name"]) == ("dlrun", "lua")
    reply, outputs = kernel.run(TRAINING)
    assert reply["status"] == "ok", reply
    assert text_of(outputs) == "".join(f"epoch {epoch}\n" for epoch in range(1, 51))
    assert outputs[-1]["content"]["execution_count"] == reply["execution_count"]
    assert 0 < float(outputs[-1]["content"]["data"]["text/plain"]) < 1e-4
    assert kernel.value("#losses") == "50"


def check_output(kernel: Kernel) -> None:
    _, outputs = kernel.run('io.write("a") io.stderr:write("b") os.execute("printf c") io.write("\\255") return')
    assert (text_of(outputs), text_of(outputs, "stderr")) == ("ac\ufffd", "b")
    _, outputs = kernel.run('io.write("\\226\\130") os.execute("sleep 0.2") io.write("\\172") return')
    assert text_of(outputs) == "€"
    _, outputs = kernel.run('for line = 1, 40000 do print(line .. " τ") end')
    assert text_of(outputs) == "".join(f"{line} τ\n" for line in range(1, 40001)) and len(outputs) < 2000
    count = kernel.run("")[0]["execution_count"]
    reply, outputs = kernel.run("print(1) 2", silent=True)
    assert (reply["execution_count"], outputs) == (count, [])
    assert kernel.value("io.read()") == "nil"


def check_texts(kernel: Kernel) -> None:
    draw = random.Random(9)
    for _ in range(10):
        text = "".join(draw.choices("a \"'\\\t\n{}%é€😀\u2028", k=draw.choice([1, 50, 30000])))
        assert kernel.value(f"[==[\n{text}]==]") == text


def check_errors(kernel: Kernel) -> None:
    kernel.run("local function broken() return dl.ones({ 2 }):matmul(dl.ones({ 3, 3 })) + 1 end")
    reply, outputs = kernel.run("\nlocal result = broken()")
    assert reply["status"] == "error" and "matmul" in reply["evalue"], reply
    assert f"cell {reply['execution_count']}:2" in reply["traceback"][-1]
    assert [m["msg_type"] for m in outputs] == ["error"]
    assert "near" in kernel.run("for = 1")[0]["evalue"]
    # The first cell fails only once a later message than the second has been answered.
    failing = kernel.client.execute('repeat until io.open("fail") error("no")')
    behind = kernel.client.execute("skipped = true")
    kernel.client.control_channel.send(kernel.client.session.msg("kernel_info_request", {}))
    kernel.client.get_control_msg(timeout=PATIENCE)
    Path("fail").touch()
    assert [kernel.reply(request)["status"] for request in (failing, behind)] == ["error", "aborted"]
    assert kernel.value("skipped") == "nil"


def check_completion(kernel: Kernel) -> None:
    code = 'print("é😀", dl.conv2, 1)'
    reply = kernel.reply(kernel.client.complete(code, code.index(", 1")))
    assert code[: reply["cursor_start"]] + reply["matches"][0] + code[reply["cursor_end"] :] == code.replace("2", "2d")
    kernel.run("local weights = dl.ones({ 2 })")
    assert "reshape" in kernel.reply(kernel.client.complete("weights:res"))["matches"]
    for code, status in (("1 + 1", "complete"), ("for i = 1, 2 do", "incomplete"), ("end end", "invalid")):
        assert kernel.reply(kernel.client.is_complete(code))["status"] == status


def check_inspection(kernel: Kernel) -> None:
    def about(code: str, cursor: int | None = None) -> Any:
        reply = kernel.reply(kernel.client.inspect(code, cursor))
        assert reply["found"] == bool(reply["data"])
        return reply["data"].get("text/plain")

    kernel.run("local pair = dl.ones({ 2 })")
    help_text = text_of(kernel.run("help(dl.conv2d)")[1]).rstrip("\n")
    assert about("y = dl.conv2d(x)", 8) == about("dl.conv2d(f(a), ") == help_text
    assert "reshape" in about("pair:reshape") and about("pair").startswith("tensor({1., 1.})")
    assert about("no_such.thing") is about("") is about('"open') is None


def check_interrupt(kernel: Kernel) -> None:
    def by_message() -> None:
        kernel.client.control_channel.send(kernel.client.session.msg("interrupt_request", {}))

    kernel.run("local turns = 0")
    for interrupt in (kernel.manager.interrupt_kernel, by_message):
        for endless in ("print('going') while true do turns = turns + 1 end", ENDLESS_PROGRAM):
            request = kernel.start_endless(endless + "\nturns = -1")
            interrupt()
            assert kernel.reply(request)["ename"] == "Interrupted"
            assert float(kernel.value("turns")) >= 0
    kernel.manager.interrupt_kernel()
    assert kernel.reply(kernel.client.kernel_info())["status"] == "ok"


def check_heartbeat(kernel: Kernel) -> None:
    request = kernel.start_endless(ENDLESS_PROGRAM)
    with kernel.manager.connect_hb() as socket:
        socket.send(b"ping")
        assert socket.poll(PATIENCE * 1000) and socket.recv() == b"ping"
    kernel.manager.interrupt_kernel()
    kernel.reply(request)


def check_plots(kernel: Kernel) -> None:
    reply, outputs = kernel.run("""print("before")
        for last = 2, 3 do dl.plot.lines("loss.svg", { title = "τ", series = { { y = { 9, last } } } }) end
        print("between")
        dl.plot.heatmap("map.png", dl.rand({ 8, 8 }))""")
    assert reply["status"] == "ok", reply
    shown = [m for m in outputs if m["content"].get("text") != "\n"]
    assert [m["msg_type"] for m in shown] == ["stream", "display_data", "update_display_data", "stream", "display_data"]
    first, second, heat_map = (shown[index]["content"] for index in (1, 2, 4))
    assert first["transient"] == second["transient"] != heat_map["transient"]
    assert ElementTree.fromstring(first["data"]["image/svg+xml"]).tag.endswith("svg")
    assert second["data"]["image/svg+xml"] == Path("loss.svg").read_text(encoding="utf-8")
    assert base64.b64decode(heat_map["data"]["image/png"]) == Path("map.png").read_bytes()


def check_signatures(kernel: Kernel) -> None:
    kernel.run("runs = 0")
    right = kernel.client.session
    with kernel.manager.connect_shell(identity=b"second") as socket:
        for key in (b"another key", b""):
            Session(key=key).send(socket, "execute_request", {"code": "runs = runs + 100"})
        once = right.serialize(right.msg("execute_request", {"code": "runs = runs + 1"}))
        damaged = [once[2], b"{}", b"{}", b"{"]
        for frames in (once, once, once[:3], [b""], [once[0], right.sign(damaged), *damaged]):
            socket.send_multipart(frames)
        right.send(socket, "execute_request", {"code": 5})
        right.send(socket, "no_such_request", {})
        replies: list[str] = []
        while len(replies) < 3 and socket.poll(PATIENCE * 1000):
            replies.append(json.loads(socket.recv_multipart()[5])["status"])
    assert replies == ["ok", "error", "error"] and kernel.value("runs") == "1"


def check_ending(_: Kernel) -> None:
    with own_kernel(transport="ipc", ip="kernel") as kernel:
        kernel.run("old = 1")
        kernel.start_endless("print('going') while true do end")
        kernel.manager.restart_kernel()
        kernel.await_ready()
        assert kernel.value("old") == "nil"
        kernel.run('unflushed = io.open("unflushed", "w") unflushed:write("kept")')
        kernel.client.shutdown()
        wait_for(lambda: not kernel.manager.is_alive())
        assert Path("unflushed").read_text() == "kept" and not processes_of(kernel)
    with own_kernel() as kernel:
        request = kernel.start_endless("print('going') while true do end")
        os.kill(kernel.manager.provisioner.pid, signal.SIGKILL)
        assert "ended" in kernel.reply(request)["evalue"]
        wait_for(lambda: not processes_of(kernel))
    # A Jupyter that is killed leaves no kernel behind, not even a busy one.
    parent = subprocess.Popen(["sleep", "999"])
    with own_kernel({**os.environ, "JPY_PARENT_PID": str(parent.pid)}) as kernel:
        kernel.start_endless("print('going') while true do end")
        parent.kill()
        parent.wait()
        wait_for(lambda: not processes_of(kernel))


def check_encryption(_: Kernel) -> str | None:
    if not hasattr(KernelManager, "transport_encryption") or not zmq.has("curve"):
        return "skipped"
    with own_kernel(transport_encryption="required") as kernel:
        assert kernel.manager.curve_secretkey and kernel.value("6 * 7") == "42"
    return None


def main() -> None:
    with own_kernel() as kernel:
        for name, check in list(globals().items()):
            if name.startswith("check_"):
                try:
                    verdict = check(kernel) or "ok"
                except (AssertionError, LookupError, RuntimeError, TypeError, queue.Empty):
                    verdict = json.dumps(traceback.format_exc())
                print(name.removeprefix("check_"), verdict, flush=True)


if __name__ == "__main__":
    main()
