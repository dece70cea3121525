from vtlib.core.spec_text import split_specs  # noqa: F401  # TEMPORARY
