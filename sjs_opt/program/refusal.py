"""Where a program gives no bounds, and how far its model must fail before it does."""

from dataclasses import dataclass
from functools import cached_property

from sjs_opt.errors import InputError
from sjs_opt.methods.fit import Diagnosis
from sjs_opt.methods.published import REJECTION
from sjs_opt.program.hidden import Masses
from sjs_opt.program.rejection import HiddenTest, chi_square_p_value, constraints_p_value
from sjs_opt.program.setting import Setting, frozen
from sjs_opt.solvers.joint import Constraints


@dataclass(frozen=True, eq=False)
class Refusal:
    """Its tests solve cone programs, which overwrite the variables' values."""

    setting: Setting
    diagnosis: Diagnosis
    hidden: float

    def check(self, constraints: Constraints) -> None:
        self._check_tables()
        remedy = "let sparse joint shift fail by a factor in `hidden`; `least_hidden()` says how large it must be."
        if self.setting.subcells is None:
            remedy = f'use method="sees-d" and {remedy}'
        if (p_value := self._model_p_value) < REJECTION:
            model = f"the model with hidden={self.hidden:g}" if self.hidden > 1 else "the model"
            raise InputError(
                f"The data reject {model} (p = {max(p_value, 1e-300):.1g}), so it bounds nothing. Name other features "
                f"in `shifted`, or {remedy}"
            )
        # Copies take the duals, so that the user's constraints keep theirs.
        if constraints and (p_value := self._constraints_p_value([frozen(each) for each in constraints])) < REJECTION:
            raise InputError(
                f"The data reject the constraints (p = {max(p_value, 1e-300):.1g}), so no rates are left to bound. "
                f"Loosen them, or if they are sure, {remedy}"
            )

    def least_hidden(self, level: float) -> float:
        test = self._hidden_test
        self._check_tables()
        if self.diagnosis.fit_p_value >= REJECTION and test.p_value(1.0) >= 1 - level:
            return 1.0
        return test.least_factor(1 - level)

    def _check_tables(self) -> None:
        if faults := self.diagnosis.faults:
            raise InputError(f"These tables bound nothing. {faults[0].message}")

    @cached_property
    def _model_p_value(self) -> float:
        of_fit = self.diagnosis.fit_p_value if self.hidden == 1 else 1.0
        if of_fit < REJECTION or self.setting.subcells is None:
            return of_fit
        return self._hidden_test.p_value(self.hidden)

    @cached_property
    def _hidden_test(self) -> HiddenTest:
        return HiddenTest(self.setting, self.setting.subcells_for("`least_hidden`"))

    def _constraints_p_value(self, constraints: Constraints) -> float:
        setting = self.setting
        if self.hidden == 1:
            return constraints_p_value(setting, setting.best_under(constraints), constraints)
        masses = Masses(setting, setting.subcells_for("`hidden`"), self.hidden, setting.means_in([*constraints]))
        excess = masses.least_misfit(constraints) - masses.least_misfit([])
        return chi_square_p_value(excess, sum(each.size for each in constraints))
