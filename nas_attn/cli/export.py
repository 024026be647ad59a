"""The commands that write a study's contents for other tools."""

import typer

app = typer.Typer()
