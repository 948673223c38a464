"""Runs the example notebooks in a real kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parent.parent / "examples"


def execute(name, *more_cells, live_model=False):
    """Run a notebook and then `more_cells`, and give all their outputs, the widgets' included."""
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, more_cells)
    skipped = "nothing" if live_model else "live-model"
    NotebookClient(notebook, timeout=600, skip_cells_with_tag=skipped).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    for states in notebook.metadata.get("widgets", {}).values():
        for widget in states["state"].values():
            outputs += widget["state"].get("outputs", [])
    # A widget shows its callback's error, and the cell still succeeds.
    assert not [output for output in outputs if output["output_type"] == "error"]
    return outputs


def text_of(outputs):
    return "\n".join(output.get("text") or output["data"]["text/plain"] for output in outputs)
