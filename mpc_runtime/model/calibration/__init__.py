"""A format for each tensor, from sample inputs: survey their sizes, choose, and then try the choice on the samples."""

from mpc_runtime.model.calibration.columns import balance_columns
from mpc_runtime.model.calibration.survey import Survey
from mpc_runtime.model.calibration.trial import fit
from mpc_runtime.model.draft import Draft
from mpc_runtime.model.graph import Graph
from mpc_runtime.model.options import Options
from mpc_runtime.model.sharing import Model


def calibrate(graph: Graph, options: Options) -> Model:
    survey = Survey(Draft(graph), options)
    if balanced := balance_columns(graph, survey):
        survey = Survey(Draft(balanced), options)
    return fit(survey, options)
