"""Every constant that shapes the default's answer, with its reason and how it was set.

"Injected": chosen on shifts injected into eight public tables. "Real": fitted to the real shifts of 31 tables, and
judged by leaving whole tables out. "Judged": set once by reasoning, never fitted. A size is a standard deviation.
"""

from dataclasses import dataclass

Sizes = tuple[tuple[float, float], ...]  # each with its prior probability


@dataclass(frozen=True)
class Tuning:
    # A sparse shift. Sizes are shares of the weight; zero says that this part did not move. Injected.
    label_sizes: Sizes = ((0.0, 0.4), (0.15, 0.1), (0.35, 0.25), (0.7, 0.2), (3.0, 0.05))
    mix_sizes: Sizes = ((0.0, 0.25), (0.2, 0.25), (0.6, 0.3), (2.5, 0.2))
    rate_sizes: Sizes = ((0.0, 0.4), (0.1, 0.1), (0.25, 0.15), (0.6, 0.25), (1.5, 0.1))
    # For intervals the labels have always moved, or a small change, or a large one seen dimly, is missed. Injected.
    interval_label_sizes: Sizes = ((0.5, 0.3), (1.5, 0.5), (5.0, 0.2))
    # A class under this share multiplies more easily, as under a Dirichlet prior: for estimates; intervals. Injected.
    rare_share: float = 0.04
    interval_rare_share: float = 0.2
    # Where rates move and shares stay, this much of the change in share passes, as the rates are estimates. Injected.
    share_leak: float = 0.05
    # A weight's size where it is as good as free. Judged.
    free_size: float = 3.0
    # A cell or level with this many rows in both tables speaks for itself as much as the model does for it. Judged.
    cell_rows: float = 20.0

    # The search. A new cell's weight departs from its parent's by one of these sizes. Injected.
    effect_sizes: tuple[float, ...] = (0.15, 0.4, 1.0)
    # Log prior odds against each further feature, on top of the log of their number. Injected, for 2% false alarms.
    feature_cost: float = 1.25
    # The share of a smooth shift's evidence that its bins miss. Worked out for five bins.
    binning_slack: float = 0.03

    # The verdict. Under a drift of all features, a level's weight changes by one of these sizes. Injected.
    drift_sizes: tuple[float, ...] = (0.04, 0.08, 0.16, 0.32, 0.64)
    # Log prior odds of a drift; each chosen feature adds one, having taken the clearest drift from the test. Injected.
    drift_log_odds: float = -2.5
    # At this p-value of its test of fit, a sparse shift is as likely wrong as right. Real and injected.
    rejection: float = 0.01
    # A set that leads a drift by less than this in log odds is rejected sooner. Real and injected.
    safe_lead: float = 6.0
    # An explanation less likely than this is not fitted; above it, it fades in. Judged.
    least_probability: float = 0.04
    # The scores changed if they moved this many times as far as all features did, in chi-squared. Real shifts stayed
    # under it but for one case, and retrained or recalibrated models were above 3.
    score_lead: float = 2.0
    # A set is untested if this share of the target has no cells with source rows enough; a quarter more rules it out.
    # Real.
    untested_share: float = 0.45
    # A feature is examined for a fault once this share of its rows has moved to other levels. Judged.
    suspect_share: float = 0.2

    # A diffuse shift. The prior probability that the labels moved on top of the drift. Injected.
    label_probability: float = 0.3
    # The size by which log b differs between cells, under a joint shift. Injected.
    rate_size: float = 0.6
    # Its log prior odds for each feature. They are low, since real drifts show weak signs of one by accident. Real.
    joint_log_odds: float = -12.0
    # A drift of this size in log weight mimics a label shift as large as the usual one, of size 1. Injected and real.
    mimicking_drift: float = 0.75
    # So does this squared distance between the scores and any label shift. Set on models with an input left out.
    mimicking_misfit: float = 0.01
    # So do scores that moved on their own by this share of what the features moved. The same, and injected.
    mimicking_lead: float = 0.22
    # So do interactions with this variance in each direction. Injected and real.
    mimicking_interaction: float = 0.0012
    # A move of the priors is half believed where it, times the distance and the unexplained share, is this. Real.
    credible_move: float = 0.05
    # Where the tables do not overlap at all, this share of each posterior is the priors. Real.
    blur: float = 0.45
    # The sizes of changes that no feature shows, at distance 1 and in units of one row's spread: of the priors, and
    # of each quantity alone. Real.
    unseen_priors: float = 0.25
    unseen_other: float = 0.1
    # Their variance grows in step with the distance, but fades out below this one. Judged: no real table lies there.
    onset: float = 0.03
    # The probability that the scores understate the move, and also that they mislead. Real.
    side_probability: float = 0.15
    # The weighted source's residuals count by half at this effective number of rows. Real.
    residual_rows: float = 500.0


TUNING = Tuning()
