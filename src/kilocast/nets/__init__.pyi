from . import sizing as sizing
from .activations import ACTIVATIONS as ACTIVATIONS, Activation as Activation, Sigmoid as Sigmoid
from .backpropagation import (
    AdaptiveMomentum as AdaptiveMomentum,
    GradientDescent as GradientDescent,
    ResilientBackpropagation as ResilientBackpropagation,
)
from .conjugate_gradient import ScaledConjugateGradient as ScaledConjugateGradient
from .echo.estimator import ESNRegressor as ESNRegressor
from .echo.reservoir import Reservoir as Reservoir
from .ensemble import map_on_cores as map_on_cores, single_threaded_blas as single_threaded_blas
from .grnn import GRNNRegressor as GRNNRegressor
from .levenberg_marquardt import (
    BayesianRegularisation as BayesianRegularisation,
    LevenbergMarquardt as LevenbergMarquardt,
)
from .losses import CrossEntropy as CrossEntropy, Loss as Loss, Rows as Rows
from .mlp import MLPClassifier as MLPClassifier, MLPRegressor as MLPRegressor
from .perceptron import Perceptron as Perceptron
from .quasi_newton import BFGS as BFGS
from .training import Fit as Fit, Stop as Stop
