"""Check that the manual's examples run, its links resolve and its reference tables are current.

A page's examples run in order, in one directory, on synthetic versions of the guide's input files.
A code block whose first line is `# name.yaml` or `# name.py` is saved under that name. Commands
that need real data, a cluster or an installer are validated but not run. An `http` block is sent to
the page's server.
"""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import click
import pandas as pd
import pytest
from generated import generate_orders, generate_plays_and_tags

from tagrec_cli import InputError
from tagrec_cli.cli import cli
from tagrec_cli.cli.options import parse_overrides
from tagrec_cli.experiment import plugins
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.config.yaml_file import parse_yaml
from tagrec_cli.models import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
MAKE_TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
SKIPPED_PROGRAMS = (
    "cd",
    "export",
    "git",
    "pip",
    "pipx",
    "pytest",
    "python",
    "python3",
    "source",
    ".",
    "uv",
)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


@pytest.fixture
def guide_files():
    """Write files in the format of ml-latest-small, with the ids and tags that the examples use."""
    plays, tags = generate_plays_and_tags()
    movie_ids = [260, 588, 858, *range(1, 58)]
    example_tags = ["pixar", "mafia", "space", "time travel", "crime"]
    tag_replacements = dict(zip(sorted(set(tags["tag"])), example_tags, strict=False))

    def convert_ids(table):
        user_indices = table["user"].str[1:].astype(int)
        item_indices = table["item"].str[1:].astype(int)
        return pd.DataFrame(
            {"userId": user_indices + 1, "movieId": [movie_ids[index] for index in item_indices]}
        )

    ratings = convert_ids(plays).assign(rating=plays["value"], timestamp=plays["time"])
    ratings.to_csv("ratings.csv", index=False)
    tag_assignments = convert_ids(tags).assign(tag=tags["tag"].replace(tag_replacements))
    tag_assignments.to_csv("tags.csv", index=False)
    titles = [f"Film {movie_id}" for movie_id in movie_ids]
    pd.DataFrame({"movieId": movie_ids, "title": titles}).to_csv("movies.csv", index=False)
    Path("configs").symlink_to(ROOT / "configs")


@pytest.fixture
def shop_files():
    """Write files with the columns of The Complete Journey, and the ids that the examples use."""
    orders = generate_orders(order_count=300)
    products = pd.DataFrame({"product_id": [866140, 1082185, *range(2, 100)]})
    purchases = {
        "household_id": orders["user"] + 900,
        "product_id": products["product_id"].to_numpy()[orders["item"]],
        "basket_id": orders["session"],
        "timestamp": pd.Timestamp("2017-09-20").value // 10**9 + 25_000 * orders["session"],
    }
    pd.DataFrame(purchases).to_parquet("purchases.parquet")
    products.assign(
        department=["GROCERY", "PRODUCE"] * 50,
        brand=["National", "Private", "Private", "National"] * 25,
        product_category=[f"category {index // 20}" for index in range(100)],
        product_type=[f"type {index // 4}" for index in range(100)],
    ).to_parquet("products.parquet")


@pytest.fixture
def isolated_registry():
    """Remove the models that a test's examples register from `MODELS` after the test."""
    original_keys = set(MODELS)
    yield
    plugins.load_plugins([])
    for key in MODELS.keys() - original_keys:
        del MODELS[key]


class ExampleRunner:
    """Run the code blocks of one page in order, with a shared Python namespace."""

    def __init__(self, tagrec, spawn=None):
        self.tagrec = tagrec
        self.spawn = spawn
        self.server_address = None
        self.namespace = {}
        self.has_skipped_command = False

    def run_block(self, language, text):
        """Save, run or validate the code block `text`, according to its `language`."""
        file_header = re.match(r"# (\w+\.(yaml|py))\n", text)
        if file_header:
            Path(file_header[1]).write_text(text, encoding="utf-8")
            if language == "python":
                self.tagrec("info", "--plugin", file_header[1])
        elif language == "python":
            exec(compile(text, "the example", "exec"), self.namespace)
        elif language == "latex":
            check_latex(text)
        elif language == "http":
            self.send_request(text)
        if language == "yaml":
            check_config(parse_yaml(text, "the example"))
        elif language in ("sh", "bash", "shell", "console"):
            for line in text.replace("\\\n", " ").splitlines():
                for command in line.split(" && "):
                    self.run_shell_command(command)

    def run_shell_command(self, command):
        """Run a `tagrec` or `printf` command, and validate any other without running it."""
        tokens = shlex.split(command, comments=True)
        while tokens and re.match(r"[A-Z_]+=", tokens[0]):
            variable = tokens.pop(0).split("=")[0]
            if variable.startswith("TAGREC_"):
                assert f"`{variable}`" in read_page("docs/commands.md")
        if not tokens:
            return
        program = Path(tokens[0]).name or tokens[0]
        if program == "tagrec":
            self.run_tagrec_command(tokens[1:])
        elif program in ("curl", "unzip"):  # `guide_files` replaces the download
            archive = tokens[-1]
            assert re.search(f"[(`]{re.escape(archive)}[)`]", read_page("docs/datasets.md")), (
                f"'{archive}' is not a dataset archive in docs/datasets.md"
            )
        elif program == "printf":
            subprocess.run(command, shell=True, check=True)
        else:
            self.has_skipped_command = True
            check_skipped_command(program, tokens[1:])

    def run_tagrec_command(self, tokens):
        """Run `tagrec` with `tokens` if its inputs are available, and apply any `>` redirection."""
        arguments = list(takewhile(lambda token: token not in (">", "|"), tokens))
        if arguments[0] == "serve":
            server = self.spawn(*arguments, "--port", 0)
            self.server_address = server.stderr.readline().partition("http://")[2].strip()
        elif self.can_run(arguments):
            output = self.tagrec(*arguments).out
            assert output
            if ">" in tokens:
                Path(tokens[-1]).write_text(output, encoding="utf-8")
        else:
            self.has_skipped_command = True

    def send_request(self, text):
        """Send the request in the first two lines of `text`, and check that it gets `n` items."""
        request_line, body = text.splitlines()[:2]
        with closing(HTTPConnection(self.server_address, timeout=60)) as connection:
            connection.request(*request_line.split(), body)
            assert len(json.load(connection.getresponse())["items"]) == json.loads(body)["n"]

    def can_run(self, arguments):
        """Parse `arguments`, and return whether they need no real data, cluster or skipped run."""
        if arguments[0].startswith("-") or "--help" in arguments:
            return True
        options = cli.commands[arguments[0]].make_context(arguments[0], arguments[1:]).params
        source = options.get("source")
        for path in map(str, options.get("folders") or [source or options.get("model_file")]):
            if path.startswith("results/") and not Path(path).exists():
                assert self.has_skipped_command or (ROOT / path).exists(), (
                    f"no earlier command writes '{path}'"
                )
                return False
        dataset = source and load_config(source, parse_overrides(options["changes"])).data.dataset
        return not options.get("scheduler") and (not dataset or dataset.startswith("demo"))


def check_config(content):
    """Validate the partial config `content`, completed for ranking or else for rating."""
    try:
        load_config({"data": {"dataset": "ml-100k"}, "models": ["pop"]} | content)
    except InputError:
        load_config({"data": {"dataset": "ml-100k"}, "models": ["fm"]} | content)


def check_latex(document):
    """Assert that the files and labels that `document` references exist.

    If pdflatex is installed, also assert that `document` compiles without an overfull box.
    """
    tables = "".join(
        Path(f"{name}.tex").read_text("utf-8") for name in re.findall(r"\\input\{(.+?)}", document)
    )
    assert all(f"\\label{{{label}}}" in tables for label in re.findall(r"\\ref\{(.+?)}", document))
    assert all(
        Path(f"{name}.pdf").is_file()
        for name in re.findall(r"\\includegraphics.*?\{(.+?)}", document)
    )
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(document, encoding="utf-8")
        result = subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True
        )
        assert result.returncode == 0 and b"Overfull" not in result.stdout, result.stdout


def check_skipped_command(program, arguments):
    """Assert that the make targets, Dask options, paths and extras in `arguments` exist."""
    if program == "make":
        assert all(argument in MAKE_TARGETS for argument in arguments if "=" not in argument)
    elif program == "dask":
        module = pytest.importorskip(f"distributed.cli.dask_{arguments[0]}")
        valid_options = {
            name for option in module.main.params for name in option.opts + option.secondary_opts
        }
        assert {argument for argument in arguments if argument.startswith("-")} <= valid_options
    else:
        assert program in SKIPPED_PROGRAMS, f"'{program}' is neither run nor validated"
        paths = [argument for argument in arguments if argument.startswith(("scripts/", "tests/"))]
        assert all((ROOT / path).exists() for path in paths)
        extras_lists = re.findall(r"\[(.+?)]", " ".join(arguments))
        assert all(set(extras.split(",")) <= EXTRAS.keys() for extras in extras_lists)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
@pytest.mark.usefixtures("guide_files", "shop_files", "isolated_registry")
def test_examples_run_without_errors(page, tagrec, spawn):
    runner = ExampleRunner(tagrec, spawn)
    for language, text in CODE_BLOCK.findall(read_page(page)):
        runner.run_block(language, text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "tagrec train --config lastfm_bprt.yaml --ful"),
        ("sh", "tagrec train --config lastfm_bprt.yaml --set split.repeat=1"),
        ("sh", "tagrec report results/nothing"),
        ("sh", "tagrec info nothing"),
        ("sh", "make nothing"),
        ("sh", "pip install '.[nothing]'"),
        ("sh", "dask worker --nothing"),
        ("latex", r"\ref{tab:nothing}"),
        ("yaml", "split: {repeat: 1}"),
        ("python", "import tagrec_cli; tagrec_cli.load('nothing')"),
    ],
)
def test_invalid_example_raises_an_error(tagrec, language, text):
    with pytest.raises((AssertionError, click.UsageError, InputError)):
        ExampleRunner(tagrec).run_block(language, text)


@parametrize_pages
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"]\(([^)\s]+)\)", CODE_BLOCK.sub("", read_page(page))):
        if "://" in link:
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert not broken_links


def test_reference_tables_are_current():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert not [page.name for page in script["find_stale_pages"]()], "run `make docs`"
    block_names = {
        match[2] for page in PAGES for match in script["BLOCK_PATTERN"].finditer(read_page(page))
    }
    assert block_names == script["render_blocks"]().keys()
