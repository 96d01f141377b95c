"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

lazy from tagrec_cli.experiment import plugins
lazy from tagrec_cli.experiment.config.config import load_config
lazy from tagrec_cli.experiment.config.yaml_file import parse_yaml
lazy from tagrec_cli.support import messages, threads

PATH_TYPE = click.Path(path_type=Path)
CommandFunction = Callable[..., None]

plugin_option = click.option(
    "--plugin",
    "plugin_paths",
    type=PATH_TYPE,
    multiple=True,
    help="A Python file that defines a custom model. Its code is executed.",
)


def load_plugins(paths: tuple[Path, ...]) -> None:
    """Load the plug-ins at `paths`. Without any, the plug-in loader is not even imported."""
    if paths:
        plugins.load_plugins(paths)


def add_runtime_options(command: CommandFunction) -> CommandFunction:
    """Add the options --jobs, --plugin and --quiet to `command`, and apply them while it runs."""

    @click.option(
        "--jobs",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="The number of CPU cores to use, including BLAS.  [default: all]",
    )
    @plugin_option
    @click.option("--quiet", is_flag=True, help="Print only results and errors.")
    @functools.wraps(command)
    def run_with_options(
        jobs: int | None, plugin_paths: tuple[Path, ...], quiet: bool, **arguments: Any
    ) -> None:
        with messages.log_to_stderr(quiet):
            load_plugins(plugin_paths)
            with threads.limit_cores(jobs):
                command(**arguments)

    return run_with_options


def add_config_options(command: CommandFunction) -> CommandFunction:
    """Add --config, --set, --out, --jobs, --plugin and --quiet, and pass the validated `config`."""

    @click.option(
        "--config",
        "source",
        required=True,
        metavar="C",
        help="A YAML config file, or the name of a bundled config.",
    )
    @click.option(
        "--set",
        "changes",
        multiple=True,
        metavar="KEY=VALUE",
        help="Override a config key, as in split.repeats=1.",
    )
    @click.option(
        "--out",
        type=PATH_TYPE,
        metavar="DIR",
        help="The results directory.  [default: results/<name>]",
    )
    @add_runtime_options
    @functools.wraps(command)
    def run_with_config(source: str, changes: tuple[str, ...], **arguments: Any) -> None:
        command(config=load_config(source, parse_overrides(changes)), **arguments)

    return run_with_config


def parse_overrides(arguments: tuple[str, ...]) -> dict[str, Any]:
    """Parse the KEY=VALUE `arguments` of --set. The values are YAML, unless they are verbatim."""
    return {
        key: text if _is_verbatim(key, text) else parse_yaml(text, f"--set {key}")
        for key, text in parse_assignments(arguments, "--set").items()
    }


def _is_verbatim(key: str, text: str) -> bool:
    """Return whether `text` is a name, a label or a separator, which is often YAML syntax."""
    if key == "name" or key.endswith(".label"):
        return True
    return key.endswith(("separator", "decimal")) and len(text) <= 2


def parse_assignments(arguments: tuple[str, ...], option_name: str) -> dict[str, str]:
    """Split each NAME=VALUE argument of the option `option_name` at its first `=`."""
    for argument in arguments:
        if "=" not in argument:
            message = f"expected NAME=VALUE, not '{argument}'"
            raise click.BadParameter(message, param_hint=option_name)
    return dict(argument.split("=", 1) for argument in arguments)
