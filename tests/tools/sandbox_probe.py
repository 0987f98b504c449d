"""An MCP server on stdio that tries one thing for each call, and says whether the system let it.

It acts only on the scratch files, loopback ports and processes that its test names.
"""

import ctypes
import errno
import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile

LIBC = ctypes.CDLL(None, use_errno=True)
LOOPBACK = "127.0.0.1"


def system_call(*arguments):
    if LIBC.syscall(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "the call has failed")


def read(path):
    with open(path, "rb") as file:
        file.read()


def write(path):
    with open(path, "a") as file:
        file.write("changed")


def read_in_child(path):
    if subprocess.run(["cat", path], capture_output=True, check=False).returncode != 0:
        raise OSError(errno.EACCES, "cat has failed")


def through_link(make_link, path):
    link = os.path.join(tempfile.mkdtemp(), "link")
    make_link(path, link)
    read(link)


def signal_child(_):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        child.terminate()


def send_from_pair(path):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", path)


def exit_unless_readable(path):
    try:
        read(path)
    except OSError as error:
        sys.exit(str(error))


ACTIONS = {
    "read": read,
    "read_in_child": read_in_child,
    "read_descriptor": lambda number: os.pread(number, 1, 0),
    "list": os.listdir,
    "write": write,
    "remove": os.remove,
    "truncate": lambda path: os.truncate(path, 0),
    "open_truncating": lambda path: os.open(path, os.O_RDONLY | os.O_TRUNC),
    "chmod": lambda path: os.chmod(path, 0o777),
    "chown": lambda path: os.chown(path, os.getuid(), os.getgid()),
    "set_attribute": lambda path: os.setxattr(path, "user.test", b"x"),
    "symlink": lambda path: through_link(os.symlink, path),
    "hard_link": lambda path: through_link(os.link, path),
    "move_away": lambda path: os.rename(path, os.path.join(tempfile.mkdtemp(), "moved")),
    "write_in": lambda variable: write(os.path.join(os.environ[variable], "note")),
    # By default a process ignores SIGURG, so a signal that gets through does no harm.
    "signal": lambda pid: os.kill(pid, signal.SIGURG),
    "signal_by_descriptor": lambda pid: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGURG),
    "signal_self": lambda _: signal.raise_signal(signal.SIGURG),
    "signal_child": signal_child,
    "own_descriptor": lambda pid: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid),
    "limits": lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE),
    "tcp": lambda port: socket.create_connection((LOOPBACK, port)).close(),
    "multipath_tcp": lambda port: socket.socket(proto=262).connect((LOOPBACK, port)),
    "fast_open": lambda port: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, (LOOPBACK, port)),
    "listen": lambda _: socket.create_server((LOOPBACK, 0)).close(),
    "udp": lambda port: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (LOOPBACK, port)),
    "unix": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    "unix_datagram": send_from_pair,
    "socket_pair": lambda _: socket.socketpair(),
    "io_uring": lambda _: system_call(425, 1, ctypes.create_string_buffer(120)),
    "exit_unless_readable": exit_unless_readable,
}


def call(action, on):
    if action == "variable":
        return os.environ.get(on, "")
    try:
        ACTIONS[action](on)
    except OSError as error:
        refusals = (errno.EACCES, errno.EPERM, errno.EXDEV, errno.ENOSYS, errno.EOPNOTSUPP)
        return "refused" if error.errno in refusals else f"failed: {error}"
    return "done"


def answer(method, params):
    if method == "initialize":
        info = {"name": "probe", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": call(**params["arguments"])}]}
    return {}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
