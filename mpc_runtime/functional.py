"""Functions over secret tensors, for any rank: convolutions, pools, joins and the like."""

from mpc_runtime.program.functional import *  # noqa: F403
