from .examples import Example as Example
from .findings import change as change
from .findings import error as error
from .findings import loss as loss
from .findings import readable as readable
from .scorecard import published as published
from .town import Town as Town
