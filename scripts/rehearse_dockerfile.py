#!/usr/bin/env python3
"""Builds the Dockerfile's CPU image and runs it in a chroot, without a container engine.

A debootstrap root replaces each base image. For the Rust image, it also gets gcc and the host's
toolchain. Needs root, debootstrap, util-linux and iproute2.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
SUITE = "bookworm"
PATH = "/opt/rust/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Downloads use the host's CA bundle, because they may pass through its proxy.
CA_ENVIRONMENT = dict.fromkeys(
    ["PIP_CERT", "CARGO_HTTP_CAINFO", "SSL_CERT_FILE"], "/run/host-ca.crt"
)
TIMEOUT_SECONDS = 120

Instruction = tuple[str, str]


@dataclass
class Stage:
    """A build stage: its root directory and the run configuration that its instructions set."""

    root: Path
    env: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    # Read-only bind mounts: host directories by mount point.
    mounts: dict[str, Path] = field(default_factory=dict)

    def resolve_path(self, path: str) -> Path:
        return self.root / os.path.join(self.settings.get("WORKDIR", "/"), path).lstrip("/")

    def build_command(
        self, argv: list[str], env: dict[str, str], read_only: bool = False
    ) -> list[str]:
        """Mounts in a private namespace, so that deleting the root cannot delete mounted files."""
        script = [["mount", "--bind", str(self.root), str(self.root)]]
        for target, source in self.mounts.items():
            script.append(
                ["mount", "--bind", "-o", "ro", str(source), str(self.resolve_path(target))]
            )
        if read_only:
            volume = str(self.resolve_path(self.settings["VOLUME"]))
            script.append(["mount", "--bind", volume, volume])
            script.append(["mount", "-o", "remount,bind,ro", str(self.root)])
        script.append(["mount", "-t", "proc", "proc", str(self.resolve_path("/proc"))])
        variables = [f"{name}={value}" for name, value in {"PATH": PATH, **self.env, **env}.items()]
        user = f"--userspec={self.settings.get('USER', '0:0')}"
        env_prefix = ["env", "-i", "-C", self.settings.get("WORKDIR", "/"), *variables]
        script.append(["exec", "chroot", user, str(self.root), *env_prefix, *argv])
        return ["unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, script))]

    def run_shell(self, line: str, build_args: dict[str, str]) -> None:
        subprocess.run(
            self.build_command(["sh", "-c", line], CA_ENVIRONMENT | build_args), check=True
        )


def read_stages() -> dict[str, tuple[str, list[Instruction]]]:
    """Returns each stage's base image and instructions, by stage name."""
    stages: dict[str, tuple[str, list[Instruction]]] = {}
    instructions: list[Instruction] = []
    for line in (REPOSITORY / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if line.strip() and not line.startswith("#"):
            keyword, operands = line.split(maxsplit=1)
            if keyword == "FROM":
                base, _, name = operands.split()
                instructions = []
                stages[name] = (base, instructions)
            else:
                instructions.append((keyword, operands))
    return stages


def copy_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


class Builder:
    """Builds stages on demand, and caches them."""

    def __init__(
        self, scratch_directory: Path, build_args: dict[str, str], binary: Path | None
    ) -> None:
        self.scratch_directory, self.build_args, self.binary = scratch_directory, build_args, binary
        self.stage_definitions = read_stages()
        self.built_stages: dict[str, Stage] = {}
        self.base_root = scratch_directory / "clean"
        bootstrap = ["debootstrap", "--variant=minbase", SUITE, str(self.base_root)]
        subprocess.run(["unshare", "--mount", *bootstrap], check=True, stdout=subprocess.DEVNULL)
        shutil.copy("/etc/hosts", self.base_root / "etc")
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", self.base_root / "run/host-ca.crt")

    def get_stage(self, name: str) -> Stage:
        if name not in self.built_stages:
            self.built_stages[name] = self.build_stage(name)
        return self.built_stages[name]

    def build_stage(self, name: str) -> Stage:
        base, instructions = self.stage_definitions[name]
        root = self.scratch_directory / name
        if name == "build" and self.binary:
            copy_path(self.binary.resolve(), root / "usr/local/bin/nirmatch")
            return Stage(root)
        stage = self.create_stage(base, root)
        build_args: dict[str, str] = {}
        for keyword, operands in instructions:
            print(f"[{name}] {keyword} {' '.join(operands.split())}", flush=True)
            self.run_instruction(stage, keyword, operands, build_args)
        return stage

    def create_stage(self, base: str, root: Path) -> Stage:
        if base in self.stage_definitions:
            parent = self.get_stage(base)
            copy_path(parent.root, root)
            return replace(parent, root=root, env={**parent.env}, settings={**parent.settings})
        if SUITE not in base:
            sys.exit(f"base image {base} is unsupported: expected Debian {SUITE}")
        copy_path(self.base_root, root)
        stage = Stage(root)
        if base.startswith("rust:"):
            toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True)
            stage.resolve_path("/opt/rust").mkdir()
            stage.mounts["/opt/rust"] = Path(toolchain.strip())
            stage.env["CARGO_HOME"] = "/usr/local/cargo"
            install = "apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev"
            stage.run_shell(f"apt-get update && {install}", {})
        return stage

    def run_instruction(
        self, stage: Stage, keyword: str, operands: str, build_args: dict[str, str]
    ) -> None:
        match keyword, operands.split():
            case "RUN", _:
                # Cache mounts do not affect the result, so drop them.
                while operands.startswith("--mount=type=cache"):
                    operands = operands.split(maxsplit=1)[1]
                stage.run_shell(operands, build_args)
            case "COPY", [".", target]:
                for line in (REPOSITORY / ".dockerignore").read_text().splitlines():
                    if line.startswith("!"):
                        copy_path(REPOSITORY / line[1:], stage.resolve_path(target) / line[1:])
            case "COPY", [origin, source, target] if origin.startswith("--from="):
                source_stage = self.get_stage(origin.removeprefix("--from="))
                copy_path(source_stage.resolve_path(source), stage.resolve_path(target))
            case "ENV", _:
                stage.env.update(pair.partition("=")[::2] for pair in shlex.split(operands))
            case "ARG", [pair]:
                name, default = pair.split("=", 1)
                build_args[name] = self.build_args.get(name, default)
            case "WORKDIR", [directory]:
                stage.resolve_path(directory).mkdir(parents=True, exist_ok=True)
                stage.settings[keyword] = directory
            case "USER" | "VOLUME" | "EXPOSE" | "HEALTHCHECK" | "ENTRYPOINT" | "CMD", _:
                stage.settings[keyword] = operands
            case _:
                sys.exit(f"unsupported Dockerfile instruction: {keyword} {operands}")


def check_image(image: Stage, photo: Path | None) -> None:
    """Runs `image` as its `USER`, with a read-only root and a loopback-only network namespace."""
    entrypoint = json.loads(image.settings["ENTRYPOINT"])
    serve_command = entrypoint + json.loads(image.settings["CMD"])
    health_command = json.loads(image.settings["HEALTHCHECK"].split("CMD", 1)[1])
    offline_prefix = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]

    exit_code = subprocess.call(
        offline_prefix + image.build_command(serve_command, {}, read_only=True),
        timeout=TIMEOUT_SECONDS,
    )
    if exit_code != 2:
        sys.exit(f"serving without TLS exited with code {exit_code}, expected 2")

    env = {"NIRMATCH_TLS_BY_PROXY": "true"}
    server = subprocess.Popen(
        offline_prefix + image.build_command(serve_command, env, read_only=True)
    )

    def run_in_server_network(argv: list[str]) -> bool:
        nsenter = ["nsenter", "--net", f"--target={server.pid}"]
        return subprocess.call(nsenter + image.build_command(argv, env, read_only=True)) == 0

    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not run_in_server_network(health_command):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the server exited, or was not healthy within {TIMEOUT_SECONDS} s")
            time.sleep(1)
        calls = [["info"]]
        if photo:
            copy_path(photo.resolve(), image.resolve_path("/srv/photo"))
            image.resolve_path("/srv/photo").chmod(0o444)
            calls += [["enroll", "--id", "ada", "/srv/photo"], ["verify", "ada", "/srv/photo"]]
        if not all(run_in_server_network(entrypoint + call) for call in calls):
            sys.exit("a client command failed")
        server.send_signal(signal.SIGTERM)
        if server.wait(TIMEOUT_SECONDS) != 0:
            sys.exit("the server exited with a nonzero code after SIGTERM")
    finally:
        server.kill()


class ModelHubHandler(SimpleHTTPRequestHandler):
    """Serves the files of one directory under any repository path."""

    def translate_path(self, path: str) -> str:
        return super().translate_path("/" + path.rpartition("/")[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="use this executable instead of compiling")
    parser.add_argument("--models", type=Path, help="serve this directory as the model hub")
    parser.add_argument("--photo", type=Path, help="also enroll and verify this face")
    options = parser.parse_args()
    for path in filter(None, vars(options).values()):
        if not path.exists():
            parser.error(f"{path} does not exist")

    build_args = {}
    if options.models:
        hub = ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(ModelHubHandler, directory=options.models)
        )
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        build_args["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
    with tempfile.TemporaryDirectory(prefix="nirmatch-image-") as scratch_directory:
        check_image(
            Builder(Path(scratch_directory), build_args, options.binary).get_stage("cpu"),
            options.photo,
        )
    print("The CPU image was built and passed its checks.")


if __name__ == "__main__":
    main()
