"""Making a small jury's grades usable.

Such a jury gives nearly every plan the same grade, whoever wrote it. What little the grade says of the task then
cancels between the bids. So each bidder's grades are put on the scale of how often it succeeded with such a grade.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from effort_router.routers.learned.ridge import log_odds_line

TOP_GRADE = 5


@dataclass(frozen=True)
class GradeScale:
    """For one bidder and one juror."""

    slope: float
    offset: float

    @staticmethod
    def fit(grades: np.ndarray, success: np.ndarray) -> "GradeScale":
        """Grades that run against success, or never differ, all come out as the bidder's usual success."""
        mean, spread = grades.mean(), grades.std() or 1.0
        slopes, offsets = log_odds_line((grades[:, None] - mean) / spread, success[:, None])
        slope = float(slopes[0, 0] / spread)
        return GradeScale(slope, float(offsets[0] - slope * mean))

    def __call__(self, grade: float) -> float:
        return float(TOP_GRADE * expit(self.slope * grade + self.offset))
