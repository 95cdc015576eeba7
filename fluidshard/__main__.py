"""`python -m fluidshard` is the `fluidshard` command."""

from fluidshard.cli import app

app(prog_name="fluidshard")
