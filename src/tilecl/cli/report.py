"""`tilecl report`."""

from pathlib import Path
from typing import Annotated

import typer

from tilecl.cli import options
from tilecl.cli.output import note, write
from tilecl.runtime.store.database import Database


def report(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    db: options.Db = None,
    device: options.Only = None,
) -> None:
    """Write one HTML page, which works offline, on all that has been tuned."""
    # Imported here, since Matplotlib takes longer to load than most commands take to run.
    from tilecl.tuner.report import render

    with Database(db) as database:
        write(output, render(database, options.stored_devices(database, device)))
        absent = "" if database.exists() else ", which does not exist yet"
        note(f"Wrote {output}, from {database}{absent}.")
