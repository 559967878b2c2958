"""Draw stress.png for docs/program.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sjs_opt
from sjs_opt.demo import demo_pair

FACTORS = [1, 1.25, 1.5, 1.75, 2]

pair = demo_pair()
options = {"method": "sees-d", "shifted": ["marital_status"], **pair.options}
programs = [sjs_opt.formulate(pair.source, pair.target, hidden=factor, **options) for factor in FACTORS]
ranges = [program.bounds(program.accuracy) for program in programs]

figure = Figure(figsize=(6, 3.2), layout="constrained")
axes = figure.subplots()
axes.fill_between(FACTORS, *np.transpose(ranges), alpha=0.3, label="95% bounds")
axes.axhline(pair.metrics["accuracy"], color="black", label="truth (hidden labels)")
axes.set(xlabel="Γ, the factor by which sparse joint shift may fail", ylabel="Accuracy on the target", xlim=(1, 2))
axes.legend(loc="lower left", frameon=False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=150)
