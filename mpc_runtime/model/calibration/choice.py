"""From a survey to the formats of a plan."""

from collections.abc import Mapping
from operator import attrgetter

from mpc_runtime.model.calibration.sizes import Policy, Size
from mpc_runtime.model.calibration.survey import Owner, Survey
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import Weight
from mpc_runtime.model.sharing import Model
from mpc_runtime.model.weights import Parameter
from mpc_runtime.tensor.formats import Format

INTEGERS: Owner = ("integers", 0)
_REACH_BITS = 3  # a product makes so much room for the sums that follow it; a larger one truncates it first
_BIAS_BITS = 4  # a bias is added before the product is truncated, so its extra bits are free
_NARROWEST_OPERAND = 12
_by_limit, _by_fraction = attrgetter("limit"), attrgetter("format.fraction")


class Chooser:
    def __init__(self, survey: Survey, options: Options, policy: Policy) -> None:
        self._survey, self._options, self._policy, self._draft = survey, options, policy, survey.draft
        self._rounded: dict[int, tuple[Weight, Parameter]] = {}

    def model(self, widened: Mapping[Owner, int]) -> Model:
        """With so many more bits of range for some formats."""
        survey, options, policy = self._survey, self._options, self._policy
        # A branch that no sample took keeps the usual format.
        formats: dict[Owner, Format] = {("node", index): options.format for index in range(len(self._draft.nodes))}
        formats |= {owner: self._real(owner, size, widened[owner]) for owner, size in survey.sizes.items()}
        totals = [
            policy.product_fraction(each, survey.row_sizes.get(n, 0)) for n, each in enumerate(self._reaches(formats))
        ]
        self._share_bits(formats, totals)
        inputs = {
            port.value: formats.get(("input", port.value)) or policy.integer(survey.values[port.value])
            for port in self._draft.inputs
            if not port.public
        }
        nodes = {index: formats["node", index] for index in range(len(self._draft.nodes))}
        width = max(options.integer_format.width, policy.integer(survey.integers).width) + widened[INTEGERS]
        weights = list(map(self._round, self._weights(formats, totals)))
        plan = self._draft.plan(options, Format(0, min(width, options.ring - 3)), inputs, nodes, weights)
        return self._draft.model(plan, {value: parameter for value, (_, parameter) in self._rounded.items()})

    def _real(self, owner: Owner, size: Size, widened: int) -> Format:
        format = self._policy.real(Size((size.peak or 1) * 2**widened, size.count, size.columns))
        return Format(min(format.fraction, self._survey.finest.get(owner, format.fraction)), format.width)

    def _reaches(self, formats: Mapping[Owner, Format]) -> list[Format]:
        """For each node, the widest format in which its result is added up before it is cut."""
        reaches: list[Format] = []
        of_values: dict[int | None, Format] = {}
        for index, node in reversed(list(enumerate(self._draft.nodes))):
            own = formats["node", index]
            reach = max([own, *(of_values.get(value, own) for value in node.outputs)], key=_by_limit)
            reaches.append(reach if reach.limit <= own.limit * 2**_REACH_BITS else own)
            for value in node.inputs if index not in self._survey.paying else ():
                of_values[value] = max(of_values.get(value, reaches[-1]), reaches[-1], key=_by_limit)
        return reaches[::-1]

    def _share_bits(self, formats: dict[Owner, Format], totals: list[int]) -> None:
        """A product has only so many fraction bits. Its input gives up those that do more good in its weights."""
        survey = self._survey
        for node, total in zip(self._draft.nodes, totals, strict=True):
            if len(node.inputs) > 1 and node.inputs[0] in survey.owners and node.inputs[1] in survey.moments:
                owner = survey.owners[node.inputs[0]]
                best, old = survey.moments[node.inputs[1]].input_fraction(total, owner[0] == "input"), formats[owner]
                wanted = max(best, self._options.fraction_bits or best)
                dropped = max(0, min(old.fraction - wanted, old.width - _NARROWEST_OPERAND))
                formats[owner] = Format(old.fraction - dropped, old.width - dropped)

    def _weights(self, formats: Mapping[Owner, Format], totals: list[int]) -> list[Weight]:
        policy, parameters, owners = self._policy, self._draft.parameters, self._survey.owners
        weights: dict[int, Weight] = {}
        for index, (node, total) in enumerate(zip(self._draft.nodes, totals, strict=True)):
            own = formats["node", index]
            others = [formats[owners[value]] for value in node.inputs if value in owners] or [own]
            used = [parameters[value] for value in node.inputs if value in parameters]
            multiplies = any(parameter.summed is not None for parameter in used)
            for parameter in used:
                if parameter.summed is None:
                    # What is compared must be rounded alike, or equal values would differ.
                    fraction = own.fraction + _BIAS_BITS if multiplies else max(f.fraction for f in (own, *others))
                    choices, best = [policy.addend(parameter, fraction)], max
                else:
                    choices, best = [policy.factor(parameter, other, total) for other in others], min
                choices += [weights[parameter.value]] if parameter.value in weights else []
                weights[parameter.value] = best(choices, key=_by_fraction)
        return [
            weights.get(value) or policy.addend(parameter, policy.real(Size(parameter.largest)).fraction)
            for value, parameter in parameters.items()
        ]

    def _round(self, weight: Weight) -> Weight:
        """The gain is that of the weights as they are rounded."""
        value, fraction = weight.value, weight.format.fraction
        if value not in self._survey.moments:
            return weight
        if value not in self._rounded or self._rounded[value][0].format.fraction != fraction:
            parameter = self._survey.moments[value].rounded(fraction)
            self._rounded[value] = self._policy.with_fraction(parameter, fraction), parameter
        return self._rounded[value][0]
