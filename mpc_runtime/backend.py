"""An `onnx.backend` that runs the secure protocol, on party processes that it starts on this machine.

One caller is the model's owner and its client. So an input that an operator needs as structure, such as a shape or
an axis, is declared public here without asking; `public_inputs` of the prepared model lists those.
"""

import atexit
import contextlib
import secrets
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from mpc_runtime.errors import InputError, MpcError, PublicInputWarning
from mpc_runtime.model.loading import Model, load_model
from mpc_runtime.model.onnx_constants import type_of
from mpc_runtime.model.onnx_file import Source
from mpc_runtime.model.options import Options
from mpc_runtime.model.structure import SecretStructureError
from mpc_runtime.service.local import LocalCluster

_clusters: dict[str, LocalCluster] = {}
_starting = threading.Lock()
_unused: list[tuple[LocalCluster, str]] = []  # a finaliser may run on any thread, so it only leaves word


def _shared_cluster(protocol: str) -> LocalCluster:
    with _starting:
        if protocol not in _clusters:
            _clusters[protocol] = LocalCluster(protocol)
            atexit.register(_clusters[protocol].close)
        return _clusters[protocol]


def _remove_unused() -> None:
    with contextlib.suppress(IndexError):
        while True:
            cluster, name = _unused.pop()
            with contextlib.suppress(MpcError):
                cluster.owner.remove(name)


def _load(source: Source, options: Mapping[str, Any]) -> Model:
    try:
        return load_model(source, Options(**options))
    except SecretStructureError as error:
        public = [*options.get("public_inputs", ()), *error.inputs]
        return load_model(source, Options(**{**options, "public_inputs": public}))


class SecureModel(BackendRep):
    def __init__(self, model: Model, cluster: LocalCluster) -> None:
        _remove_unused()
        name = f"backend-{secrets.token_hex(8)}"
        self.remote = cluster.deploy(model, name)
        self.public_inputs = [port.name for port in model.plan.inputs if port.public]
        weakref.finalize(self, _unused.append, (cluster, name))

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs in the graph's order or by name. The outputs can be indexed in either way."""
        plan = self.remote.plan
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(plan.inputs):
                raise InputError(f"the model takes {[port.name for port in plan.inputs]}, not {len(given)} inputs")
            inputs = {port.name: x for port, x in zip(plan.inputs, given, strict=True)}
        with warnings.catch_warnings(action="ignore", category=PublicInputWarning):
            outputs = self.remote.infer(inputs).outputs
        names = [port.name for port in plan.outputs]
        return namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class SecureBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **options: Any) -> bool:
        try:
            _load(model, {name: value for name, value in options.items() if name in Options.__dataclass_fields__})
        except MpcError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: Source,
        device: str = "CPU",
        *,
        protocol: str = "3pc",
        cluster: LocalCluster | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        **options: Any,
    ) -> SecureModel:
        """The options are those of `deploy`. ONNX's test runner passes its tolerances along, and they are not used."""
        if not cls.supports_device(device):
            raise InputError(f"the parties compute on the CPU, not on {device!r}")
        return SecureModel(_load(model, options), cluster or _shared_cluster(protocol))

    @classmethod
    def run_model(cls, model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The inputs are in the order of those that the node names. `opset_version` defaults to the newest."""
        helper, names = onnx.helper, [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InputError(f"the node takes {names}, not {len(inputs)} inputs")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_value_info(name, type_of(array)) for name, array in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = 1 if node.domain else onnx.defs.onnx_opset_version()
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", newest))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)


is_compatible = SecureBackend.is_compatible
prepare = SecureBackend.prepare
run_model = SecureBackend.run_model
run_node = SecureBackend.run_node
supports_device = SecureBackend.supports_device
