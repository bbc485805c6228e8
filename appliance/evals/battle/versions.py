"""The versions of the battle's method, each as a row of data. docs/method.md gives the reasons."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["1.0", "2.0"]


@dataclass(frozen=True)
class Version:
    family_rule: bool  # no juror judges a model of its own family
    masks_names: bool
    audits_jury: bool
    uses_logprobs: bool  # for the verdicts of local jurors
    both_orders: bool  # each duel is also judged with the seats swapped
    rematches: bool  # without them, a small field plays a round robin
    attacks_per_question: float  # by each contestant, who makes at least one in all
    clustered: bool  # errors are clustered by question, and scores get intervals
    caveats: tuple[str, ...] = ()


_WHY_2_0 = "Method 1.0 corrects neither seat nor family bias and finds too many gaps, which is why 2.0 is the default."

VERSIONS: dict[Method, Version] = {
    "1.0": Version(False, False, False, False, False, True, 0, False, (_WHY_2_0,)),
    "2.0": Version(True, True, True, True, True, False, 0.5, True),
}
