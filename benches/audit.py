#!/usr/bin/env python3
"""Times `toolgate audit verify` and `search` on a signed log of a million lines.

Usage: benches/audit.py PATH_TO_TOOLGATE. It needs openssl, GNU time and 500 MB in the temporary folder.
The log is written from the description in docs/reference/audit.md, so a passing `verify` also shows that the description is right.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

LINES = 1_000_000
LINES_PER_CHECKPOINT = 1000
COMMANDS = [
    "verify audit.jsonl --key audit.pub --strict",
    "search audit.jsonl --subject user-7 --since 2026-01-01",
    "search audit.jsonl",
    "search audit.jsonl --csv",
    "search audit.jsonl --json",
]


def entry(seq: int) -> dict[str, object]:
    time = datetime(2026, 1, 1) + timedelta(milliseconds=5 * seq)
    common: dict[str, object] = {"time": time.isoformat(timespec="milliseconds") + "Z", "request_id": f"{seq:016x}", "outcome": "ok"}
    if seq == 1 or seq % LINES_PER_CHECKPOINT == 0:
        return common | {"event": {1: "start", LINES: "stop"}.get(seq, "checkpoint")}
    return common | {
        "issuer": "https://login.example.com",
        "subject": f"user-{seq % 997}",
        "upstream": "orders",
        "method": "tools/call",
        "name": "refund_order",
        "rule": "support-refunds",
        "policy": "0123456789abcdef",
        "duration_ms": 12.345,
        "client": {"name": "agent", "version": "1.2.3"},
        "address": "192.0.2.1",
    }


def openssl(folder: Path, arguments: str) -> bytes:
    return subprocess.check_output(["openssl", *arguments.split()], cwd=folder)


def write_log(folder: Path) -> None:
    openssl(folder, "genpkey -algorithm ed25519 -out audit.key")
    openssl(folder, "pkey -in audit.key -pubout -out audit.pub")
    prev = "0" * 64
    with open(folder / "audit.jsonl", "w") as log:
        for seq in range(1, LINES + 1):
            fields = entry(seq) | {"chain": "0123456789abcdef", "seq": seq, "prev": prev}
            line = json.dumps(fields, separators=(",", ":"))
            if "event" in fields:
                (folder / "signed").write_text("toolgate audit\n" + line[:-1])
                signature = openssl(folder, "pkeyutl -sign -rawin -inkey audit.key -in signed")
                line = f'{line[:-1]},"signature":"{signature.hex()}"}}'
            prev = hashlib.sha256(line.encode()).hexdigest()
            log.write(line + "\n")


def main() -> None:
    binary = str(Path(shutil.which(sys.argv[1]) or sys.exit(f"{sys.argv[1]} is not a program")).resolve())
    with tempfile.TemporaryDirectory() as folder:
        write_log(Path(folder))
        print(f"{LINES} lines, {Path(folder, 'audit.jsonl').stat().st_size // 10**6} MB", flush=True)
        for command in COMMANDS:
            timed = ["time", "-f", f"%e s, %U s user, %S s system, %M KiB: {command}", binary, "audit", *command.split()]
            subprocess.run(timed, cwd=folder, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
