"""How a notebook hands over its parameters: they are its variables, as they are now.

The cell tagged `parameters` sets them, papermill may set them again, and the next cell passes
`globals()`. A variable with a key's name is that parameter. Any other is the reader's own, unless
it looks like a slip of the pen, which would leave the run on the default.
"""

import difflib
import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Annotated, Any, TypeVar, get_origin

import pydantic

from vtlib.core.progress import show_warnings_plainly
from vtlib.errors import AuditWarning, InputError
from vtlib.run.params import ParameterError, SceneParams, as_list
from vtlib.run.study_params import StudyParams

Params = TypeVar("Params", bound=SceneParams)

_ALIKE = 0.8  # difflib's ratio from which a name is taken for a misspelt key.
_ALIKE_AT_EQUAL_LENGTH = 0.75  # One wrong letter in four, as in `sead`.
_FLAGS = {"eps": "eps_per_km", "no_map": "with_map"}  # The commands' names, where they differ most.
_HANDED_OVER = "_vtlib_parameters_read"  # Once it is set, later cells' variables may be there too.
_PLAIN = (type(None), bool, int, float, str, list, tuple, dict)


def read_parameters(model: type[Params], namespace: MutableMapping[str, Any], **own: Any) -> Params:
    """Check a notebook's variables, and put the checked values back.

    So `eps_per_km` is a list even if papermill passed the text `5,7.5`.

    Parameters
    ----------
    model
        The keys that the notebook takes.
    namespace
        The notebook's `globals()`.
    **own
        Further keys of this notebook, each with its type, as in `seeds=list[int]`.
    """
    show_warnings_plainly()
    if own:
        fields: dict[str, Any] = {key: (_from_text(kind), ...) for key, kind in own.items()}
        model = pydantic.create_model(model.__name__, __base__=model, **fields)
    _check_spelling(model, namespace)
    if unset := [key for key in own if key not in namespace]:
        raise ParameterError(f"Set {unset[0]} in the parameters cell, and run that cell.", *unset)
    given = {key: namespace[key] for key in model.model_fields if key in namespace}
    params = model.checked(given)
    namespace.update(params.model_dump(include=set(given)))
    namespace[_HANDED_OVER] = True
    return params


def reread(params: Params, namespace: Mapping[str, Any], keys: Iterable[str]) -> Params:
    """`params` with these keys as the notebook has them now, for a step that is run again."""
    edited = {key: namespace[key] for key in keys if key in namespace}
    checked = params.checked(params.model_dump() | edited)
    return params.model_copy(update={key: getattr(checked, key) for key in edited})


def _from_text(kind: Any) -> Any:
    """A type that also takes what `papermill -p` passes for it."""
    return Annotated[kind, pydantic.BeforeValidator(as_list)] if get_origin(kind) is list else kind


def _check_spelling(model: type[SceneParams], namespace: MutableMapping[str, Any]) -> None:
    known = {*model.model_fields, *StudyParams.model_fields}  # Any notebook takes a study's file.
    others = [
        name
        for name, value in namespace.items()
        if name not in known and isinstance(value, _PLAIN) and not _is_the_kernels(name)
    ]
    is_first = _HANDED_OVER not in namespace
    for name in others:
        key = _key_meant(model, name, namespace[name]) or (is_first and _FLAGS.get(name))
        if key in model.model_fields:
            del namespace[name]  # Or it would still be there when its line has been mended.
            raise ParameterError(
                f"Unknown parameter {name!r}. Did you mean {key!r}? If it is a variable of your "
                "own, give it a name that is less alike.",
                name,
            )
    if others and is_first:
        warnings.warn(
            f"vtlib has no parameter {' or '.join(others)}, so only your own code will read it.",
            AuditWarning,
            stacklevel=4,
        )


def _is_the_kernels(name: str) -> bool:
    return name in ("In", "Out") or name.startswith(("_", "PAPERMILL_"))


def _key_meant(model: type[SceneParams], name: str, value: Any) -> str | None:
    """The key that a variable is nearly named like, if its value would suit that key too."""
    name = name.lower()
    for key in difflib.get_close_matches(name, model.model_fields, cutoff=_ALIKE_AT_EQUAL_LENGTH):
        is_alike = len(key) == len(name) or difflib.get_close_matches(name, [key], cutoff=_ALIKE)
        if is_alike and _suits(model, key, value):
            return key
    return None


def _suits(model: type[SceneParams], key: str, value: Any) -> bool:
    """A list of `seeds` is no misspelt `seed`."""
    field = model.model_fields[key]
    config = pydantic.ConfigDict(coerce_numbers_to_str=True)
    try:
        pydantic.TypeAdapter(field.rebuild_annotation(), config=config).validate_python(value)
    except (pydantic.ValidationError, InputError):
        return False
    return True
