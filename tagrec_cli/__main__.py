"""The entry point of `python -m tagrec_cli`."""

from tagrec_cli.cli import main

main()
