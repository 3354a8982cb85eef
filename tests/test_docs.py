"""The manual's commands, run on a few synthetic examples and for two steps each."""

import csv
import importlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from annotationlib import Format
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
import xlsxwriter
from filelock import FileLock
from helpers import create_photo, create_topic_lines, find_free_port, write_photos
from PIL import Image
from sentences import create_numeral_pairs, create_reviews, create_tagged_sentences

from exemplax.launch.cli import app, run_cli
from exemplax.launch.cluster.remote_command import RemoteCommand
from exemplax.train.api import training
from exemplax.train.tasks import finetuning

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need data sets, a cluster, PyTorch or minutes, and so are only parsed.
PARSE_ONLY_PATTERN = re.compile(
    r"imagenet/|packed/|tfds|fashion-mnist/|--time|torchvision\.|--seeds|--tpu"
)
RUN_PATTERN = re.compile(r"runs/\w+")


def list_code_blocks(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [(language, block.replace("\\\n", "")) for language, block in blocks]


def list_commands(page):
    lines = [
        line
        for language, block in list_code_blocks(page)
        if language == "sh"
        for line in block.splitlines()
    ]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("exemplax ")]


def get_page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=get_page_name)
def test_links_resolve_and_commands_parse(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for words in list_commands(page):
        app.parse_args(words, exit_on_error=False, print_error=False)
        inner = words[words.index("--") + 1 :] if words[0] == "submit" else words
        if inner[0] in ("train", "finetune") and PARSE_ONLY_PATTERN.search(" ".join(words)):
            RemoteCommand.parse_arguments(inner, require_data=False)


@pytest.mark.parametrize("package", ["exemplax.train", "exemplax.research.explain"])
def test_api_page_lists_public_names(package):
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    section = page.partition(f"\n## `{package}`\n")[2].partition("\n## ")[0]
    module = importlib.import_module(package)
    documented = dict(re.findall(r"(?m)^\| `(\w+)(?:\((.*?)\))?` \|", section))
    assert sorted(documented) == sorted(module.__all__)
    for name, arguments in documented.items():
        if inspect.isfunction(function := getattr(module, name)):
            parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
            assert re.findall(r"\w+", arguments) == list(parameters), name


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """A working directory with every file that the manual names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write_photos(tmp_path / "photos", count_per_class=12)
    write_photos(tmp_path / "more-photos", count_per_class=1, first_seed=100)
    write_photos(tmp_path / "new-photos", count_per_class=1, classes=["ant"], first_seed=200)
    Image.fromarray(create_photo(0, 300)).save("photo.jpg")
    tags = [(str(file), f"{file.parent.name};any") for file in Path("photos").glob("*/*")]
    table = [("text", "label"), *create_reviews(40)]
    tables = {"photos.csv": [("path", "label"), *tags], "reviews.csv": table, "new.csv": table[:4]}
    for name, rows in tables.items():
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    with xlsxwriter.Workbook("more-reviews.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(table[:10]):
            sheet.write_row(index, 0, row)

    corpus = [*create_topic_lines(60), *["the company said king man woman piano"] * 9]
    conll = [
        "".join(map("{} {}\n".format, *sentence, strict=True))
        for sentence in create_tagged_sentences(20)
    ]
    files = dict.fromkeys(["corpus.txt", "more.txt", "held-out.txt", "letters/a.txt"], corpus)
    files |= dict.fromkeys(["sentences.txt", "lines.txt"], corpus[:3])
    files |= {"train.conll": conll[5:], "dev.conll": conll[:5]}
    files["questions-words.txt"] = [": people", "man king woman piano"]
    files["simlex999.txt"] = ["man\twoman\t5", "king\tman\t3", "piano\tking\t1"]
    for name, size in (("train", 60), ("val", 3), ("test", 3)):
        files[f"{name}.de"], files[f"{name}.en"] = zip(
            *create_numeral_pairs(size, len(name)), strict=True
        )
    Path("letters").mkdir()
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n", "utf-8")

    # The step limit below must not turn each linear probe into tuning.
    monkeypatch.setattr(
        finetuning, "OPTIMIZATION_SETTINGS", {*finetuning.OPTIMIZATION_SETTINGS} - {"steps"}
    )
    resolve_settings = training.resolve_settings
    monkeypatch.setattr(
        training,
        "resolve_settings",
        lambda *arguments: resolve_settings(resolve_settings(*arguments), {"steps": 2}),
    )


@cache
def find_command_that_writes(run_directory):
    commands = (words for page in PAGES for words in list_commands(page))
    return next(words for words in commands if words[-2:] == ["--out", run_directory])


def run_command(words, shared_directory):
    """Run the command `words`, after those on any page that write the runs that it reads.

    A training command that several pages need runs once, and its run directory is then copied.
    """
    for previous, word in pairwise(words):
        if RUN_PATTERN.fullmatch(word) and previous != "--out" and not Path(word).exists():
            run_command(find_command_that_writes(word), shared_directory)
    if words[0] not in ("train", "finetune") or words[-2] != "--out":
        assert run_cli(words) == 0, words
        return
    saved_run = shared_directory / f"docs-{zlib.crc32(shlex.join(words).encode())}"
    with FileLock(saved_run.with_suffix(".lock")):
        if saved_run.exists():
            shutil.copytree(saved_run, words[-1], copy_function=os.link, dirs_exist_ok=True)
        else:
            assert run_cli(words) == 0, words
            shutil.copytree(words[-1], saved_run, copy_function=os.link)


def run_in_shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "JAX_NUM_CPU_DEVICES": "1"}
    script = script.replace(":29500", f":{find_free_port()}")
    subprocess.run(["bash", "-ec", script], env=environment, check=True, timeout=600)


@pytest.mark.slow
@pytest.mark.usefixtures("real_data", "example_files")
@pytest.mark.parametrize("page", list(filter(list_code_blocks, PAGES)), ids=get_page_name)
def test_code_blocks_run(page, shared_directory):
    for language, block in list_code_blocks(page):
        if "onnx" in block:
            pytest.importorskip("jax2onnx", reason="needs the extra `onnx`")
        if "class MyNet" in block:
            Path("my_net.py").write_text(block)
        elif language == "python" and not PARSE_ONLY_PATTERN.search(block):
            exec(block, {})
        elif block.startswith("export "):
            run_in_shell(block)
        elif language == "sh":
            for line in block.splitlines():
                if "| exemplax" in line:
                    run_in_shell(line)
                elif line.startswith("exemplax ") and not PARSE_ONLY_PATTERN.search(line):
                    run_command(shlex.split(line, comments=True)[1:], shared_directory)
