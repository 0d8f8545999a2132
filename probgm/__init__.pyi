from .errors import FitWarning as FitWarning
from .errors import InputError as InputError
from .inference.methods import SVI as SVI
