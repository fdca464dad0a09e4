"""What the benchmarks share: timing whole processes, the peers' environment, and the tables."""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # Of the process and its workers together, sampled five times a second.
    output: str


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add = arguments.add_argument
    add("--data", type=Path, default=Path("data"), help="holds ucmerced/, acrima/ and the others")
    add("--work", type=Path, default=HERE / ".work", help="a scratch folder")
    add("--peers", type=Path, default=HERE / ".peers", help="timm's environment, made if absent")
    add("--publish", action="store_true", help="put the results into the docs")
    return arguments


def run_parts(description: str | None, *parts: Callable[[argparse.Namespace], None]) -> None:
    """Runs the parts that the command line names, or all of them."""
    by_name, arguments = {part.__name__: part for part in parts}, parser(description)
    arguments.add_argument("parts", nargs="*", metavar="PART")
    options = arguments.parse_args()
    if unknown := set(options.parts) - by_name.keys():
        arguments.error(f"there is no part {unknown.pop()}")
    for name in options.parts or by_name:
        by_name[name](options)


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder.absolute()


def timed(*command: object, **environment: object) -> Cost:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), env=variables, stdout=output, stderr=errors)
        while True:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                pass
            try:
                status = process.wait(0.2)
                break
            except psutil.TimeoutExpired:
                pass
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Cost(seconds, peak, output.read())


def recnn(*arguments: object, cache: Path) -> Cost:
    return timed(sys.executable, "-m", "recnn_pipelines", *arguments, RECNN_CACHE_DIR=cache)


def timm(options: argparse.Namespace, *arguments: object, **environment: object) -> Cost:
    python = options.peers / "bin" / "python"
    if not python.exists():
        venv.create(options.peers, with_pip=True)
        requirements = HERE / "peers" / "requirements.txt"
        subprocess.run([python, "-m", "pip", "install", "-r", requirements], check=True)
        timed(python, HERE / "peers" / "timm_peer.py", "download")
    return timed(
        python, HERE / "peers" / "timm_peer.py", *arguments, HF_HUB_OFFLINE=1, **environment
    )


def stock_keras() -> Cost:
    script = HERE / "peers" / "keras_peer.py"
    return timed(sys.executable, script, TF_ENABLE_ONEDNN_OPTS=1)


def read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def table(rows: Iterable[Sequence[object]]) -> str:
    header, *body = rows
    lines = [header, ["---"] * len(header), *body]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(
    options: argparse.Namespace, name: str, text: str, page_name: str = "benchmarks.md"
) -> None:
    """Prints a result and, if asked, puts it between its two markers in the docs."""
    print(text, flush=True)
    if options.publish:
        page = DOCS / page_name
        block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        content = block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text("utf-8"))
        page.write_text(content, "utf-8")
