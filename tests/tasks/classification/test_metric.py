import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from nas_attn.tasks.classification.metric import Ranking


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_scikit_learns_on_any_resample_and_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth, images = rng.integers(3, size=200), rng.integers(200, size=200)
    chances = softmax(rng.integers(3, size=(200, 3)) + np.eye(3)[truth], axis=1).round(12)
    expected = roc_auc_score(truth[images], chances[images], multi_class="ovr")
    assert Ranking(np.log(chances), truth).score(images) == pytest.approx(100 * expected)
