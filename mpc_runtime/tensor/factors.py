"""Choosing the formats in which two tensors are multiplied, so that the word cannot wrap unnoticed."""

from mpc_runtime.tensor import settling
from mpc_runtime.tensor.fixed import Fixed
from mpc_runtime.tensor.formats import Bounds, Format


class Factors:
    """Of a product in which each result sums `terms` terms. A weight is taken as it is; the others may be narrowed."""

    def __init__(self, a: Fixed, b: Fixed, terms: int) -> None:
        self._a, self._b, self._terms, self._context = a, b, terms, a.context
        self._integer = a.integer and b.integer
        self._free = [x for x in ([a] if a is b else [a, b]) if not x.is_weight]
        # An integer adds no fraction bits, so its exact product owes no truncation.
        self.exact = (a.integer or b.integer) and not (a.is_weight or b.is_weight)
        self._targets = {x: x.format for x in self._free if x.owes_truncation and not self.exact}
        self._confined: dict[Fixed, settling.Settlement] = {}

    def prepare(self) -> tuple[int, Bounds]:
        """Narrow and check them, in place. Gives the product's fraction and bounds."""
        outcome = self._narrow()
        # One that loses no bits needs only a check, and a loose one spares a comparison.
        self._confined = {x: plan for x, target in self._targets.items() if (plan := self._only_check(x, target))}
        if self._confined and self._context.fits(*(loose := self._outcome()), self._integer):
            outcome, self._targets = loose, {x: each for x, each in self._targets.items() if x not in self._confined}
            Fixed.confine_all(self._confined)
        Fixed.settle_all(list(self._targets.items()))
        return outcome

    def _narrow(self) -> tuple[int, Bounds]:
        """Set targets, and take bits from the widest, until the product fits."""
        context, targets = self._context, self._targets
        while not context.fits(*(outcome := self._outcome()), self._integer):
            if context.engine.ring.bits == 32 and not self._integer:
                if len(targets) < len(self._free):
                    targets |= {x: x.format for x in self._free}
                    continue
                if context.likely_fits(outcome[0]):
                    context.engine.guard.unproved += 1
                    break
            if loose := [x for x in self._free if x not in targets and self._is_loose(x)]:
                targets[loose[0]] = loose[0].format
                continue
            widest = max(self._free, key=self._spare_bits, default=None)
            if widest is None or targets.get(widest, widest.format).width <= 4:
                raise settling.unprovable(context.format)
            target, coarser = targets.get(widest), context.calibrated and not widest.integer
            targets[widest] = Format(target.fraction - coarser, target.width - 1) if target else widest.format
        return outcome

    def _is_loose(self, x: Fixed) -> bool:
        """Past its format only by what `confine` allows. Taking that back costs no factor any of its range."""
        plan = None if x.fills_word else self._only_check(x, x.format)
        return plan is not None and x.bounds.magnitude <= plan.confined.high

    def _spare_bits(self, x: Fixed) -> tuple[bool, int]:
        fraction, bounds = self._scale(x)
        return (x not in self._targets, bounds.width) if self._context.calibrated else (False, bounds.width - fraction)

    @staticmethod
    def _only_check(x: Fixed, target: Format) -> settling.Settlement | None:
        plan, signed = x.forecast(target) or (None, False)
        return plan if plan and signed and not plan.shift and x.can_confine(plan) else None

    def _scale(self, x: Fixed) -> tuple[int, Bounds]:
        """The fraction and bounds with which it would enter."""
        if x.operand and x.is_weight:
            return x.operand.fraction, x.operand.bounds
        if x in self._confined:
            return x.fraction, self._confined[x].confined
        forecast = x.forecast(self._targets[x]) if x in self._targets else None
        return (forecast[0].fraction, forecast[0].bounds) if forecast else (x.fraction, x.bounds)

    def _outcome(self) -> tuple[int, Bounds]:
        (left_fraction, left), (right_fraction, right) = self._scale(self._a), self._scale(self._b)
        bounds = left * right * self._terms
        for weight, other in ((self._a.operand, right), (self._b.operand, left)):
            if weight and weight.gain and self._terms <= weight.terms:
                bounds = min(bounds, Bounds(-weight.gain, weight.gain) * other, key=lambda bounds: bounds.magnitude)
        return left_fraction + right_fraction + (not self.exact), bounds if self.exact else bounds << 1
