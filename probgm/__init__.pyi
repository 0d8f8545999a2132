from .data.files import read_annotations as read_annotations
from .data.files import read_table as read_table
from .errors import FitWarning as FitWarning
from .errors import InputError as InputError
from .inference.methods import SVI as SVI
