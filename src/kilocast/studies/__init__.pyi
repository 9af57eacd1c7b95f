from .activation_sweep import activations as activations
from .cleaning_steps import cleaning as cleaning
from .data import Data as Data, from_site as from_site, from_table as from_table
from .echo_ablation import esn as esn
from .factor_screen import factors as factors
from .result import Study as Study
from .shift_sweep import shift as shift
from .size_search import sizes as sizes
