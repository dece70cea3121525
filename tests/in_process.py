import nbformat


def run_cells(source, target, parameters, terminal=None, edit=lambda code: code):
    """The notebook in this process, which saves starting a kernel."""
    namespace = {}
    for cell in nbformat.read(source, 4).cells:
        if cell.cell_type == "code":
            exec(edit(cell.source), namespace)
            namespace |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
