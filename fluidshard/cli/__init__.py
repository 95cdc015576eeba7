"""The `fluidshard` command."""

import typer

from fluidshard.cli.doctor import doctor
from fluidshard.cli.files import info, plot
from fluidshard.cli.profile import profile
from fluidshard.cli.run import run
from fluidshard.cli.scale import fit, scale

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (run, plot, info, doctor, scale, fit, profile):
    app.command()(command)


@app.callback()
def fluidshard() -> None:
    """A distributed finite-volume solver for Euler and MHD flows."""
